"""Judges calls by the IAM policy in deploy/aws, as far as that policy uses IAM's language."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from headrace.providers.aws.api import from_tags
from tests.providers.aws.builders import CLUSTER, NODE_ROLE

ACCOUNT, REGION = "123456789012", "us-east-1"
CLUSTER_ARN = f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{CLUSTER}"
TEMPLATE = Path(__file__).parents[3] / "deploy/aws/cloudformation.yaml"
_VALUES = {
    "AWS::Partition": "aws",
    "AWS::Region": REGION,
    "AWS::AccountId": ACCOUNT,
    "ClusterName": CLUSTER,
    "NodeRoleArn": f"arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}",
    "Queue.Arn": f"arn:aws:sqs:{REGION}:{ACCOUNT}:{CLUSTER}",
}


def _fill(node):
    match node:
        case {"Ref": name}:
            return _VALUES[name]
        case {"Fn::GetAtt": parts}:
            return _VALUES[".".join(parts)]
        case {"Fn::Sub": text}:
            return re.sub(r"\$\{(.+?)\}", lambda found: _VALUES[found[1]], text)
        case dict():
            return {key: _fill(value) for key, value in node.items()}
        case list():
            return [_fill(item) for item in node]
    return node


RESOURCES = yaml.safe_load(TEMPLATE.read_text())["Resources"]
STATEMENTS = _fill(RESOURCES["ControllerPolicy"]["Properties"]["PolicyDocument"]["Statement"])


def _listed(value):
    return value if isinstance(value, list) else [value]


def _holds(operator, actual, wanted):
    if operator == "ForAllValues:StringEquals":
        return set(actual or ()) <= set(wanted)
    compare = {"StringEquals": str.__eq__, "StringLike": fnmatchcase}[operator]
    return actual is not None and any(compare(actual, each) for each in wanted)


def allows(action, resource, context):
    context = {"aws:RequestedRegion": REGION} | context
    return any(
        action in statement["Action"]
        and any(fnmatchcase(resource, pattern) for pattern in _listed(statement["Resource"]))
        and all(
            _holds(operator, context.get(key), _listed(wanted))
            for operator, conditions in statement.get("Condition", {}).items()
            for key, wanted in conditions.items()
        )
        for statement in STATEMENTS
    )


def ec2_arn(kind):
    return f"arn:aws:ec2:{REGION}:{'' if kind == 'image' else ACCOUNT}:{kind}/id"


def tag_context(prefix, tags):
    return {f"aws:{prefix}/{key}": value for key, value in tags.items()}


def requests_of(cloud, service, operation, parameters):
    """The (action, resource, context) triples that AWS would authorize for a call."""
    action = f"{service}:{operation.replace('DeleteMessageBatch', 'DeleteMessage')}"
    if service == "ec2":
        return list(_ec2_requests(cloud, action, operation, parameters))
    if service == "elbv2":
        group = parameters.get("TargetGroupArn", "*")
        context = tag_context("ResourceTag", cloud.target_group_tags.get(group, {}))
        return [(f"elasticloadbalancing:{operation}", group, context)]
    if service == "iam" and "InstanceProfileName" in parameters:
        return list(_profile_requests(cloud, action, parameters))
    resources = {
        "ssm": lambda: (
            f"arn:aws:ssm:{REGION}:{'' if parameters['Name'][:5] == '/aws/' else ACCOUNT}:parameter{parameters['Name']}"
        ),
        "s3": lambda: f"arn:aws:s3:::{parameters['Path']}",
        "eks": lambda: f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{parameters['name']}",
        "sqs": lambda: (
            f"arn:aws:sqs:{REGION}:{ACCOUNT}:{parameters.get('QueueName') or parameters['QueueUrl'].split('/')[-1]}"
        ),
    }
    context = {"arc-zonal-shift:ResourceIdentifier": parameters.get("resourceIdentifier")}
    return [(action, resources.get(service, lambda: "*")(), context)]


def _profile_requests(cloud, action, parameters):
    name = parameters["InstanceProfileName"]
    arn = (
        f"arn:aws:iam::{ACCOUNT}:instance-profile{parameters.get('Path') or cloud.profile_paths().get(name, '/')}{name}"
    )
    yield action, arn, tag_context("ResourceTag", cloud.profile_tags(name))
    if "Tags" in parameters:
        yield "iam:TagInstanceProfile", arn, {}
    if action == "iam:AddRoleToInstanceProfile":
        role = f"arn:aws:iam::{ACCOUNT}:role/{parameters['RoleName']}"
        yield "iam:PassRole", role, {"iam:PassedToService": "ec2.amazonaws.com"}


def _ec2_requests(cloud, action, operation, parameters):
    created = {each["ResourceType"]: from_tags(each["Tags"]) for each in parameters.get("TagSpecifications", ())}
    kinds = ["launch-template"] if operation == "CreateLaunchTemplate" else []
    if operation in ("CreateFleet", "RunInstances"):
        configs = parameters.get("LaunchTemplateConfigs") or [
            {"LaunchTemplateSpecification": parameters["LaunchTemplate"]}
        ]
        for config in configs:
            if template := cloud.templates.get(config["LaunchTemplateSpecification"]["LaunchTemplateName"]):
                yield action, ec2_arn("launch-template"), tag_context("ResourceTag", template.tags)
                created |= {
                    each["ResourceType"]: from_tags(each["Tags"]) for each in template.data["TagSpecifications"]
                }
                kinds = ["instance", "volume", "network-interface", *["fleet"] * (operation == "CreateFleet")]
                kinds += ["spot-instances-request"] * ("SpotOptions" in parameters)
        yield from ((action, ec2_arn(kind), {}) for kind in ("image", "subnet", "security-group"))
    elif operation in ("TerminateInstances", "CreateTags"):
        for instance_id in parameters.get("InstanceIds") or parameters["Resources"]:
            context = tag_context("ResourceTag", cloud.tags_of(instance_id))
            yield action, ec2_arn("instance"), context | {"aws:TagKeys": list(from_tags(parameters.get("Tags", ())))}
    elif operation == "GetConsoleOutput":
        yield action, ec2_arn("instance"), tag_context("ResourceTag", cloud.tags_of(parameters["InstanceId"]))
    elif operation == "DeleteLaunchTemplate":
        if template := cloud.templates.get(parameters["LaunchTemplateName"]):
            yield action, ec2_arn("launch-template"), tag_context("ResourceTag", template.tags)
    elif not kinds:
        yield action, "*", {}
    for kind in kinds:
        context = tag_context("RequestTag", created.get(kind, {}))
        yield action, ec2_arn(kind), context
        yield "ec2:CreateTags", ec2_arn(kind), context | {"ec2:CreateAction": operation}
