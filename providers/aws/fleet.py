"""A CreateFleet request, and what its errors mean."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.core.api import labels as names
from headrace.core.api.meta import Json
from headrace.core.clouds.aws import instance_types as aws
from headrace.core.model.offerings import Shortage
from headrace.providers.aws.candidates import reservation_kind
from headrace.providers.aws.ledger import SHORTAGE_MS
from headrace.providers.aws.template_data import tag_specifications
from headrace.providers.offers import Offer

SUBNET_FULL = "InsufficientFreeAddressesInSubnet"
_NO_SPOT_ROLE = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
CAPACITY_CODES = {
    "InsufficientInstanceCapacity",
    "UnfulfillableCapacity",
    "MaxSpotInstanceCountExceeded",
    "SpotMaxPriceTooLow",
    "VcpuLimitExceeded",
    "MaxFleetCountExceeded",
    "Unsupported",
    "ReservationCapacityExceeded",
    SUBNET_FULL,
    _NO_SPOT_ROLE,
}
# The first whose code matches, and whose words are in the message, gives the Launched condition's reason.
_REASONS = (
    (_NO_SPOT_ROLE, "", "SpotSLRCreationFailed"),
    ("", "not authorized for images", "AMIAuthorizationFailure"),
    ("UnauthorizedOperation", "", "Unauthorized"),
    ("AccessDenied", "", "Unauthorized"),
    ("AuthFailure", "", "Unauthorized"),
    ("", "belong to different networks", "SecurityGroupSubnetVPCMismatch"),
    ("", "iaminstanceprofile", "InstanceProfileNameInvalid"),
    ("", "iam instance profile", "InstanceProfileNameInvalid"),
    ("InvalidLaunchTemplate", "", "LaunchTemplateNotFound"),
    ("", "user data is limited", "UserDataSizeLimitExceeded"),
    ("InvalidAMIID.Malformed", "", "InvalidAMIID"),
    ("InvalidAMIID", "", "AMINotFound"),
    ("RequestLimitExceeded", "", "RequestLimitExceeded"),
    ("InternalError", "", "InternalError"),
    ("", "free tier", "FreeTierIneligible"),
    ("MaxFleetCountExceeded", "", "FleetQuotaExceeded"),
    ("PendingVerification", "", "AccountPendingVerification"),
    ("MaxSpotInstanceCountExceeded", "", "SpotQuotaExceeded"),
    ("VcpuLimitExceeded", "", "VCPULimitExceeded"),
    (SUBNET_FULL, "", SUBNET_FULL),
)


class Override(NamedTuple):
    candidate: Offer
    template: str
    image_id: str
    subnet_id: str


def fleet_request(overrides: Sequence[Override], count: int, tags: dict[str, str], max_spot_price: str = "") -> Json:
    """`overrides` come best first."""
    by_template: dict[str, list[Json]] = {}
    is_spot = overrides[0].candidate.offering.capacity_type == names.SPOT
    cap = {"MaxPrice": max_spot_price} if is_spot and max_spot_price else {}
    for priority, (candidate, template, image_id, subnet_id) in enumerate(overrides):
        by_template.setdefault(template, []).append(
            {
                "InstanceType": candidate.type.name,
                "SubnetId": subnet_id,
                "AvailabilityZone": candidate.offering.zone,
                "ImageId": image_id,
                "Priority": float(priority),
                **cap,
            }
        )
    target_type, options = _strategy([override.candidate for override in overrides])
    return options | {
        "Type": "instant",
        "TargetCapacitySpecification": {"TotalTargetCapacity": count, "DefaultTargetCapacityType": target_type},
        "LaunchTemplateConfigs": [
            {"LaunchTemplateSpecification": {"LaunchTemplateName": name, "Version": "$Latest"}, "Overrides": entries}
            for name, entries in by_template.items()
        ],
        "TagSpecifications": tag_specifications(tags, "instance", "volume", "fleet"),
    }


def _strategy(candidates: Sequence[Offer]) -> tuple[str, Json]:
    first = candidates[0]
    kind = reservation_kind(first.offering)
    if kind == "capacity-block":
        return kind, {}
    if kind == "interruptible":
        return "reserved-capacity", {
            "ReservedCapacityOptions": {"ReservationTypes": ["interruptible-capacity-reservation"]}
        }
    if first.offering.capacity_type != names.SPOT:
        return "on-demand", {
            "OnDemandOptions": {"AllocationStrategy": "prioritized" if first.is_planned else "lowest-price"}
        }
    # A plan that passed over a cheaper type knew something that EC2's prices do not tell, such as an overlay.
    own = min(each.offering.price for each in candidates if each.type is first.type)
    overrules_price = any(each.offering.price < own for each in candidates)
    strategy = "capacity-optimized-prioritized" if overrules_price else "price-capacity-optimized"
    return "spot", {"SpotOptions": {"AllocationStrategy": strategy}}


def overrides_named(entry: Json, overrides: Sequence[Override]) -> list[Override]:
    """The overrides that an entry of a reply's `Instances` or `Errors` is about."""
    named = entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
    return [
        each
        for each in overrides
        if (named.get("InstanceType") or entry.get("InstanceType")) in (None, each.candidate.type.name)
        and named.get("SubnetId") in (None, each.subnet_id)
        and named.get("AvailabilityZone") in (None, each.candidate.offering.zone)
    ]


def shortages_of(error: Json, overrides: Sequence[Override]) -> list[Shortage]:
    code = error.get("ErrorCode", "")
    if code == _NO_SPOT_ROLE:
        return [Shortage(SHORTAGE_MS, capacity_type=names.SPOT, reason=code)]
    if code not in CAPACITY_CODES:
        return []
    concerned = [each.candidate for each in overrides_named(error, overrides)]
    if "limit of instances in this spread placement group" in error.get("ErrorMessage", ""):
        zones = {each.offering.zone for each in concerned}
        concerned = [each.candidate for each in overrides if each.candidate.offering.zone in zones]
    return [
        Shortage(
            SHORTAGE_MS,
            each.type.name,
            each.offering.zone,
            each.offering.capacity_type,
            each.offering.reservation_id,
            reason=code,
            labels={key: value for key, value in each.offering.labels.items() if key == aws.PLACEMENT_GROUP},
        )
        for each in concerned
    ]


def launch_reason(code: str, message: str) -> str:
    matches = (reason for prefix, words, reason in _REASONS if code.startswith(prefix) and words in message.lower())
    return next(matches, "LaunchFailed")
