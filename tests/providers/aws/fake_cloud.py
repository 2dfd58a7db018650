"""The parts of AWS that moto lacks. A method named after an operation answers it, or returns None to let moto."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from headrace.providers.aws.api import from_tags, to_tags
from headrace.providers.catalog import bundled
from tests.providers.aws.builders import CLUSTER, DISCOVERY, NODE_ROLE
from tests.providers.aws.policy import ACCOUNT, CLUSTER_ARN
from tests.providers.aws.wire import Refusal

ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
ENDPOINT = "https://cluster.invalid"
SPOT_SHARE = 0.4
FEW_TYPES = r"([cmr][56][ag]?|m5d)\.(large|[24]?xlarge|metal)|t3\.small|g4dn\.xlarge|inf2\.xlarge|p4d\.24xlarge"
_PUBLIC_IMAGES = re.compile(r"/aws/service/(eks/optimized-ami|bottlerocket|ami-windows-latest)/.*/image_id")
_described_types = {}


class Template(NamedTuple):
    data: dict
    tags: dict

    @property
    def user_data(self):
        return base64.b64decode(self.data.get("UserData", "")).decode()


def _page(key, items, parameters):
    """Pages are smaller than asked for, as EC2's may be."""
    start = int(parameters.get("NextToken", 0))
    end = start + max(parameters.get("MaxResults", len(items)) // 4, 1)
    return {key: items[start:end]} | ({"NextToken": str(end)} if end < len(items) else {})


def _matching(items, filters, fields):
    def values(item, name):
        tags = from_tags(item.get("Tags", ()))
        if name.startswith("tag"):
            return list(tags) if name == "tag-key" else [value for key, value in tags.items() if name == f"tag:{key}"]
        return [item[fields[name]]]

    return [
        item
        for item in items
        if all(any(fnmatchcase(v, p) for v in values(item, each["Name"]) for p in each["Values"]) for each in filters)
    ]


class FakeCloud:
    def __init__(self, ec2, iam, sqs):
        self.ec2, self.iam, self.sqs = ec2, iam, sqs
        self.type_pattern, self.extra_types = FEW_TYPES, []
        self.prices = {facts.name: facts.on_demand_usd for facts in bundled("aws")}
        self.spot_prices = {}
        self.images, self.parameters, self.templates = {}, {}, {}
        self.reservations, self.placement_groups, self.statuses, self.shifts = {}, [], [], []
        # An error code by (instance type, zone) or by subnet id, and how many launches of an offering still succeed.
        self.refusals, self.stock = {}, {}
        # By instance id: the template it came from, what moto forgets about it, and whether listings show it yet.
        self.template_of, self.details, self.hidden = {}, {}, set()
        self.hides_new_instances = False
        self.console = ""
        self.also_allowed, self.protected = set(), set()
        # Zones that are out, the only types that a policy allows (None for all), and free addresses by subnet id.
        self.down, self.allowed_types, self.addresses = set(), None, {}
        self._fleets, self.target_group_tags = {}, {}
        self.vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = {zone: self.add_subnet(zone, f"10.0.{16 * index}.0/21") for index, zone in enumerate(ZONES)}
        self.group = self.add_security_group("nodes")
        iam.create_role(RoleName=NODE_ROLE, AssumeRolePolicyDocument="{}")
        self.queue_url = sqs.create_queue(QueueName=CLUSTER)["QueueUrl"]

    def add_subnet(self, zone, cidr, tags=DISCOVERY):
        tagging = [{"ResourceType": "subnet", "Tags": to_tags(tags)}]
        subnet = self.ec2.create_subnet(
            VpcId=self.vpc, CidrBlock=cidr, AvailabilityZone=zone, TagSpecifications=tagging
        )
        return subnet["Subnet"]["SubnetId"]

    def add_security_group(self, name, tags=DISCOVERY):
        tagging = [{"ResourceType": "security-group", "Tags": to_tags(tags)}]
        return self.ec2.create_security_group(
            GroupName=name, Description=name, VpcId=self.vpc, TagSpecifications=tagging
        )["GroupId"]

    def add_image(self, name, arch="x86_64", *, tags=None, **fields):
        """Each is newer than the one before."""
        created = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=len(self.images))
        image = {"ImageId": f"ami-{len(self.images):017x}", "Name": name, "Architecture": arch, "State": "available"}
        image |= {"OwnerId": ACCOUNT, "CreationDate": created.isoformat(), "Tags": to_tags(tags or {})} | fields
        self.images[image["ImageId"]] = image
        return image["ImageId"]

    def add_reservation(self, instance_type, zone, count, **fields):
        reservation_id = f"cr-{len(self.reservations):017x}"
        self.reservations[reservation_id] = {
            "CapacityReservationId": reservation_id,
            "InstanceType": instance_type,
            "AvailabilityZone": zone,
            "AvailableInstanceCount": count,
            "InstanceMatchCriteria": "targeted",
            "OwnerId": ACCOUNT,
            "State": "active",
            "Tags": to_tags(DISCOVERY),
        } | fields
        return reservation_id

    def add_instance(self, tags):
        tagging = [{"ResourceType": "instance", "Tags": to_tags(tags)}]
        reply = self.ec2.run_instances(
            ImageId="ami-0", MinCount=1, MaxCount=1, SubnetId=self.subnets[ZONES[0]], TagSpecifications=tagging
        )
        return f"aws:///{ZONES[0]}/{reply['Instances'][0]['InstanceId']}"

    def send_event(self, detail_type, detail, source="aws.ec2"):
        body = {"version": "0", "source": source, "detail-type": detail_type, "detail": detail}
        self.sqs.send_message(QueueUrl=self.queue_url, MessageBody=json.dumps(body | {"time": "2026-01-01T00:00:00Z"}))

    def queue_length(self):
        counts = self.sqs.get_queue_attributes(QueueUrl=self.queue_url, AttributeNames=["All"])["Attributes"]
        return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])

    def running(self):
        """This cluster's instances, hidden ones included."""
        filters = [{"Name": "instance-state-name", "Values": ["running"]}]
        groups = self.ec2.describe_instances(Filters=filters)["Reservations"]
        return [each for group in groups for each in group["Instances"] if each["InstanceId"] in self.template_of]

    def tags_of(self, instance_id):
        return from_tags(self.ec2.describe_tags(Filters=[{"Name": "resource-id", "Values": [instance_id]}])["Tags"])

    def profile_paths(self):
        return {
            each["InstanceProfileName"]: each["Path"] for each in self.iam.list_instance_profiles()["InstanceProfiles"]
        }

    def profile_tags(self, name):
        if name not in self.profile_paths():
            return {}
        return from_tags(self.iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"].get("Tags", ()))

    def try_launch(self, request):
        overrides = [each for config in request.get("LaunchTemplateConfigs", ()) for each in config["Overrides"]]
        if self.allowed_types and any(
            each["InstanceType"] not in self.allowed_types for each in overrides or [request]
        ):
            raise Refusal("UnauthorizedOperation", "a policy forbids the instance type", 403)

    def describe_subnets(self, Filters, **parameters):
        if not self.addresses:
            return None
        subnets = self.ec2.describe_subnets(Filters=Filters)["Subnets"]
        for each in subnets:
            each["AvailableIpAddressCount"] = self.addresses.get(each["SubnetId"], each["AvailableIpAddressCount"])
        return _page("Subnets", subnets, parameters)

    def spot_price(self, instance_type, zone):
        return self.spot_prices.get((instance_type, zone), round(self.prices[instance_type] * SPOT_SHARE, 6))

    def _types(self):
        if self.type_pattern not in _described_types:
            names = [name for name in self.prices if re.fullmatch(self.type_pattern, name)]
            query = {"InstanceTypes": names} if len(names) <= 100 else {}
            _described_types[self.type_pattern] = self.ec2.describe_instance_types(**query)["InstanceTypes"]
        return [*_described_types[self.type_pattern], *self.extra_types]

    def _priced_types(self):
        return [each["InstanceType"] for each in self._types() if each["InstanceType"] in self.prices]

    def describe_instance_types(self, **parameters):
        return _page("InstanceTypes", self._types(), parameters)

    def describe_instance_type_offerings(self, **parameters):
        offerings = [
            {"InstanceType": each["InstanceType"], "Location": zone} for each in self._types() for zone in ZONES
        ]
        return _page("InstanceTypeOfferings", offerings, parameters)

    def describe_spot_price_history(self, InstanceTypes=None, **parameters):
        rows = [
            {"InstanceType": name, "AvailabilityZone": zone, "SpotPrice": str(price), "Timestamp": datetime.now(UTC)}
            for name in InstanceTypes or self._priced_types()
            for zone in ZONES
            if (price := self.spot_price(name, zone))
        ]
        return _page("SpotPriceHistory", rows, parameters)

    def get_products(self, Filters, **parameters):
        wants_metal = {each["Field"]: each["Value"] for each in Filters}["tenancy"] == "Dedicated"
        products = [
            {
                "product": {"attributes": {"instanceType": name}},
                "terms": {
                    "OnDemand": {"A": {"priceDimensions": {"A.B": {"pricePerUnit": {"USD": str(self.prices[name])}}}}}
                },
            }
            for name in self._priced_types()
            if ("metal" in name) == wants_metal
        ]
        return _page("PriceList", [json.dumps(each) for each in products], parameters)

    def get_parameter(self, Name):
        if Name not in self.parameters and _PUBLIC_IMAGES.fullmatch(Name):
            self.parameters[Name] = self.add_image(Name, "arm64" if "arm64" in Name else "x86_64")
        if not self.parameters.get(Name):
            raise Refusal("ParameterNotFound")
        return {"Parameter": {"Name": Name, "Value": self.parameters[Name]}}

    def describe_cluster(self, name):
        cluster = {"arn": CLUSTER_ARN, "endpoint": ENDPOINT, "version": "1.35"}
        return {"cluster": cluster | {"kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.100.0.0/16"}}}

    def get_managed_resource(self, resourceIdentifier):
        now = datetime.now(UTC)
        shift = {
            "appliedStatus": "APPLIED",
            "comment": "",
            "expiryTime": now,
            "startTime": now,
            "zonalShiftId": "shift1",
        }
        shifts = [shift | {"awayFrom": zone_id, "resourceIdentifier": resourceIdentifier} for zone_id in self.shifts]
        return {"appliedWeights": {}, "zonalShifts": shifts}

    def describe_images(self, Filters, Owners=None, **parameters):
        owners = Owners and [ACCOUNT if owner == "self" else owner for owner in Owners]
        images = [image for image in self.images.values() if not owners or image["OwnerId"] in owners]
        return _page(
            "Images", _matching(images, Filters, {"image-id": "ImageId", "name": "Name", "state": "State"}), parameters
        )

    def describe_capacity_reservations(self, Filters, CapacityReservationIds=(), **parameters):
        if set(CapacityReservationIds) - self.reservations.keys():
            raise Refusal("InvalidCapacityReservationId.NotFound")
        chosen = [self.reservations[key] for key in CapacityReservationIds or self.reservations]
        fields = {"state": "State", "owner-id": "OwnerId", "instance-match-criteria": "InstanceMatchCriteria"}
        return _page("CapacityReservations", _matching(chosen, Filters, fields), parameters)

    def describe_placement_groups(self, GroupIds=(), GroupNames=()):
        groups = [
            each for each in self.placement_groups if each["GroupId"] in GroupIds or each["GroupName"] in GroupNames
        ]
        if not groups:
            raise Refusal("InvalidPlacementGroup.Unknown")
        return {"PlacementGroups": groups}

    def describe_instance_status(self, Filters=(), **parameters):
        def values(status, name):
            if name == "event.code":
                return [each["Code"] for each in status.get("Events", ())]
            details = status.get(name.partition("-")[0].title() + "Status", {}).get("Details", ())
            return ["impaired" if any(each["Status"] == "failed" for each in details) else "ok"]

        chosen = [s for s in self.statuses if all({*values(s, each["Name"])} & {*each["Values"]} for each in Filters)]
        return _page("InstanceStatuses", chosen, parameters)

    def describe_instances(self, Filters=(), InstanceIds=(), **parameters):
        by_id = [{"Name": "instance-id", "Values": InstanceIds}] if InstanceIds else []
        groups = self.ec2.describe_instances(Filters=[*Filters, *by_id])["Reservations"]
        shown = [each for group in groups for each in group["Instances"] if each["InstanceId"] not in self.hidden]
        if self.down and (not InstanceIds or any(each["Placement"]["AvailabilityZone"] in self.down for each in shown)):
            raise Refusal("InternalError", "a zone is out", 500)
        if len(shown) < len(InstanceIds):
            raise Refusal("InvalidInstanceID.NotFound")
        parameters = {"MaxResults": 4000} | parameters
        for each in shown:
            details = self.details.get(each["InstanceId"], {})
            each |= details | {"Placement": each["Placement"] | details.get("Placement", {})}
        return _page("Reservations", [{"Instances": [each]} for each in shown], parameters)

    def terminate_instances(self, InstanceIds):
        if self.protected.intersection(InstanceIds):
            raise Refusal("OperationNotPermitted")

    def get_console_output(self, InstanceId, Latest=False):
        return {"InstanceId": InstanceId, "Output": base64.b64encode(self.console.encode()).decode()}

    def create_launch_template(self, LaunchTemplateName, LaunchTemplateData, TagSpecifications, ClientToken=None):
        self.templates.setdefault(
            LaunchTemplateName, Template(LaunchTemplateData, from_tags(TagSpecifications[0]["Tags"]))
        )

    def delete_launch_template(self, LaunchTemplateName):
        self.templates.pop(LaunchTemplateName, None)

    def create_fleet(self, ClientToken, **request):
        if ClientToken not in self._fleets:
            self._fleets[ClientToken] = request, self._fill(request)
        first_request, reply = self._fleets[ClientToken]
        if request != first_request:
            raise Refusal("IdempotentParameterMismatch")
        return reply

    def _fill(self, request):
        target = request["TargetCapacitySpecification"]
        wanted, is_spot = target["TotalTargetCapacity"], target["DefaultTargetCapacityType"] == "spot"
        reply = {"FleetId": f"fleet-{len(self._fleets)}", "Instances": [], "Errors": []}
        for specification, override in self._in_order_of_choice(request, is_spot):
            template = self.templates[specification["LaunchTemplateName"]]
            entry = {
                "LaunchTemplateAndOverrides": {"Overrides": override},
                "Lifecycle": "spot" if is_spot else "on-demand",
            }
            count, code = self._grant(template, override, wanted)
            if count:
                ids = self._run(template, override, count, request["TagSpecifications"], is_spot)
                reply["Instances"].append(entry | {"InstanceIds": ids, "InstanceType": override["InstanceType"]})
            if not (wanted := wanted - count):
                break
            reply["Errors"].append(entry | {"ErrorCode": code, "ErrorMessage": f"{code} from the stand-in"})
        return reply

    def _in_order_of_choice(self, request, is_spot):
        configs = request["LaunchTemplateConfigs"]
        if any(each["LaunchTemplateSpecification"]["LaunchTemplateName"] not in self.templates for each in configs):
            raise Refusal("InvalidLaunchTemplateName.NotFoundException")
        strategy = request.get("SpotOptions" if is_spot else "OnDemandOptions", {}).get("AllocationStrategy", "")

        def rank(pair):
            name, zone = pair[1]["InstanceType"], pair[1]["AvailabilityZone"]
            price = self.spot_price(name, zone) if is_spot else self.prices[name]
            return pair[1]["Priority"] if strategy.endswith("prioritized") else price, pair[1]["Priority"]

        return sorted(
            ((each["LaunchTemplateSpecification"], o) for each in configs for o in each["Overrides"]), key=rank
        )

    def _grant(self, template, override, wanted):
        """How many instances an override gives, and the error code for the rest."""
        offering = override["InstanceType"], override["AvailabilityZone"]
        if code := self.refusals.get(offering) or self.refusals.get(override["SubnetId"]):
            return 0, code
        if reservation := self.reservations.get(_target(template)):
            count = min(wanted, reservation["AvailableInstanceCount"])
            reservation["AvailableInstanceCount"] -= count
            return count, "ReservationCapacityExceeded"
        count = min(wanted, self.stock.get(offering, wanted))
        if offering in self.stock:
            self.stock[offering] -= count
        return count, "InsufficientInstanceCapacity"

    def _run(self, template, override, count, tagging, is_spot):
        """Through RunInstances, since moto's own fleets drop the template's security groups."""
        reply = self.ec2.run_instances(
            **{key: override[key] for key in ("ImageId", "InstanceType", "SubnetId")},
            **({"InstanceMarketOptions": {"MarketType": "spot"}} if is_spot else {}),
            MinCount=count,
            MaxCount=count,
            SecurityGroupIds=template.data["NetworkInterfaces"][0]["Groups"],
            TagSpecifications=[each for each in tagging if each["ResourceType"] == "instance"],
        )
        placement = template.data["Placement"]
        details = {"Placement": ({"PartitionNumber": 2} if "GroupId" in placement else {}) | placement}
        details["LaunchTime"] = datetime.now(UTC)
        profile = template.data["IamInstanceProfile"]["Name"]
        details["IamInstanceProfile"] = {"Arn": f"arn:aws:iam::123456789012:instance-profile/path/{profile}"}
        if _target(template):
            details["CapacityReservationId"] = _target(template)
            details["CapacityReservationSpecification"] = {
                "CapacityReservationPreference": "capacity-reservations-only"
            }
        ids = [each["InstanceId"] for each in reply["Instances"]]
        for instance_id in ids:
            self.template_of[instance_id], self.details[instance_id] = template, dict(details)
        self.hidden.update(ids if self.hides_new_instances else ())
        return ids


def _target(template):
    specification = template.data.get("CapacityReservationSpecification", {})
    return specification.get("CapacityReservationTarget", {}).get("CapacityReservationId")
