"""Manifests for the capacity features, and `headrace plan` on them."""

import json

from typer.testing import CliRunner

from headrace.cli.main import app
from testbed.manifests import NODE_CLASS, as_text, deployment

TYPE = "node.kubernetes.io/instance-type"
GPU = "gpu.nvidia.com"


def plan(folder, *manifests):
    path = folder / "manifests.yaml"
    path.write_text(as_text([NODE_CLASS, *manifests]))
    result = CliRunner().invoke(app, ["plan", "-f", str(path), "-o", "json"], catch_exceptions=False)
    return json.loads(result.stdout)


def launched(report):
    return sorted((node["instanceType"], len(node["pods"])) for node in report["nodes"])


def condition(item, name):
    found = [each for each in item.get("status", {}).get("conditions", ()) if each["type"] == name]
    return (found[0]["status"], found[0]["reason"]) if found else None


def manifest(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def overlay(name, *types, where=None, devices=None, **spec):
    wanted = where or {TYPE: types}
    requirements = [{"key": key, "operator": "In", "values": list(values)} for key, values in wanted.items()]
    body = manifest("karpenter.sh/v1alpha1", "NodeOverlay", name, requirements=requirements, **spec)
    if devices:
        body["metadata"]["annotations"] = {"headrace.dev/devices": json.dumps(devices)}
    return body


def buffer(name, workload, **spec):
    reference = {"kind": "Deployment", "name": workload}
    return manifest("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", name, scalableRef=reference, **spec)


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name="gpu", driver=GPU):
    return manifest("resource.k8s.io/v1", "DeviceClass", name, selectors=selectors(f"device.driver == '{driver}'"))


def request(*expressions, name="gpu", **fields):
    return {"name": name, "exactly": {"deviceClassName": "gpu", "selectors": selectors(*expressions), **fields}}


def claiming(name, replicas, *requests, constraints=(), cpu="1", shared=False):
    """A Deployment whose pods each get a claim from a template, or share one."""
    devices = {"requests": list(requests), "constraints": list(constraints)}
    if shared:
        claim, field = manifest("resource.k8s.io/v1", "ResourceClaim", name, devices=devices), "resourceClaimName"
    else:
        claim = manifest("resource.k8s.io/v1", "ResourceClaimTemplate", name, spec={"devices": devices})
        field = "resourceClaimTemplateName"
    return claim, deployment(name, replicas, cpu=cpu, pod={"resourceClaims": [{"name": "devices", field: name}]})


def shared_gpu(memory="16Gi", **policy):
    capacity = {"memory": {"value": memory} | ({"requestPolicy": policy} if policy else {})}
    device = {"name": "gpu-0", "allowMultipleAllocations": True, "capacity": capacity}
    return [{"driver": GPU, "devices": [device | {"attributes": {"type": {"string": "shared"}}}]}]


def partitioned_gpu():
    """One GPU that can be used whole, or as two halves."""
    devices = [
        {
            "name": name,
            "attributes": {"type": {"string": name.partition("-")[0]}},
            "consumesCounters": [{"counterSet": "gpu-0", "counters": {"memory": {"value": memory}}}],
        }
        for name, memory in (("full", "24Gi"), ("half-0", "12Gi"), ("half-1", "12Gi"))
    ]
    counters = [{"name": "gpu-0", "counters": {"memory": {"value": "24Gi"}}}]
    return [{"driver": GPU, "sharedCounters": counters, "devices": devices}]


def of_type(value):
    return f"device.attributes['{GPU}'].type == '{value}'"
