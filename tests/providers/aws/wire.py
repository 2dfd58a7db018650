"""The server's side of AWS's wire formats, driven by botocore's service models."""

import json
import re
from datetime import datetime
from functools import cache
from xml.sax.saxutils import escape

from botocore.model import ServiceModel
from botocore.validate import ParamValidator, validate_parameters

from headrace.providers.aws.api import model_loader


class Refusal(Exception):
    def __init__(self, code, message="refused by the stand-in", status=400):
        self.code, self.message, self.status = code, message, status


@cache
def operation_model(service, operation):
    description = model_loader().load_service_model(service, "service-2", api_version=None)
    return ServiceModel(description, service).operation_model(operation)


def parse_query(service, form):
    """The parameters of an EC2 or IAM request, checked against the operation's input shape."""
    tree = {}
    for key, value in form.items():
        *path, last = key.split(".")
        node = tree
        for part in path:
            node = node.setdefault(part, {})
        node[last] = value
    shape = operation_model(service, tree.pop("Action")).input_shape
    del tree["Version"]
    parameters = _parse(shape, tree)
    validate_parameters(parameters, shape)
    return parameters


def faults(service, operation, parameters):
    """Against the whole model. The SDK itself checks no enum, maximum or pattern, and no filter's name."""
    shape = operation_model(service, operation).input_shape
    if service == "s3":
        parameters = dict(zip(("Bucket", "Key"), parameters["Path"].split("/", 1), strict=True))
    if report := ParamValidator().validate(parameters, shape).generate_report():
        return [report]
    found = list(_beyond_types(operation, shape, parameters))
    for each in parameters.get("Filters", ()) if service == "ec2" else ():
        name = "tag" if each["Name"].startswith("tag:") else each["Name"]
        # The model leaves this one out, but Karpenter selects reservations by it too.
        is_undocumented = operation == "DescribeCapacityReservations" and name in ("tag", "tag-key")
        if not is_undocumented and f"<code>{name}" not in shape.members["Filters"].documentation:
            found.append(f"{operation} has no filter {name}")
    if "MaxResults" in parameters and "InstanceIds" in parameters:
        found.append(f"{operation} takes ids or a page size, not both")
    return found


def _beyond_types(path, shape, value):
    limits = shape.metadata
    if "max" in limits and (value if isinstance(value, int | float) else len(value)) > limits["max"]:
        yield f"{path} is over {limits['max']}"
    if shape.type_name == "structure":
        for name, item in value.items():
            yield from _beyond_types(f"{path}.{name}", shape.members[name], item)
    elif shape.type_name == "list":
        for item in value:
            yield from _beyond_types(path, shape.member, item)
    elif shape.type_name == "string":
        # EC2 takes instance types that are newer than any SDK.
        if shape.enum and shape.name != "InstanceType" and value not in shape.enum:
            yield f"{path} cannot be {value}"
        # Python has no Unicode classes.
        if "\\p{" not in (pattern := limits.get("pattern", "")) and not re.search(pattern, value):
            yield f"{path} does not match {pattern}"


def _parse(shape, node):
    if shape.type_name == "structure":
        by_wire_name = {_wire_name(name, member): (name, member) for name, member in shape.members.items()}
        return {by_wire_name[key][0]: _parse(by_wire_name[key][1], value) for key, value in node.items()}
    if shape.type_name == "list":
        items = node.get("member", node) if node else {}
        return [_parse(shape.member, items[index]) for index in sorted(items, key=int)]
    readers = {"integer": int, "long": int, "double": float, "boolean": "true".__eq__}
    return readers.get(shape.type_name, str)(node)


def _wire_name(name, shape):
    name = shape.serialization.get("queryName") or shape.serialization.get("name", name)
    return name[0].upper() + name[1:]


def reply_body(service, operation, reply):
    shape = operation_model(service, operation).output_shape
    validate_parameters(reply, shape)
    if service == "ec2":
        return _xml(f"{operation}Response", shape, reply)
    if service == "elbv2":
        result = _xml(f"{operation}Result", shape, reply).replace("item>", "member>")
        return f"<{operation}Response>{result}</{operation}Response>"
    return json.dumps(reply, default=datetime.timestamp)


def _xml(tag, shape, value):
    if shape.type_name == "structure":
        members = ((shape.members[key], key, item) for key, item in value.items())
        inner = "".join(_xml(member.serialization.get("name", key), member, item) for member, key, item in members)
    elif shape.type_name == "list":
        inner = "".join(_xml("item", shape.member, item) for item in value)
    elif isinstance(value, datetime):
        inner = value.isoformat()
    else:
        inner = str(value).lower() if isinstance(value, bool) else escape(str(value))
    return f"<{tag}>{inner}</{tag}>"


def error_body(service, refusal):
    error = f"<Error><Code>{refusal.code}</Code><Message>{escape(refusal.message)}</Message></Error>"
    if service == "ec2":
        return f"<Response><Errors>{error}</Errors></Response>"
    if service in ("iam", "elbv2"):
        return f"<ErrorResponse>{error}</ErrorResponse>"
    return json.dumps({"__type": refusal.code, "message": refusal.message})
