"""Manifests for the tests of input."""

import copy

import yaml

from headrace.core.api.kinds import KINDS
from headrace.tools.manifests.findings import split_field
from tests.providers.aws.builders import class_manifest

CLASS_REFERENCE = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
ON_DEMAND = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def pool(name="general"):
    template = {"spec": {"nodeClassRef": dict(CLASS_REFERENCE), "requirements": [dict(ON_DEMAND)]}}
    return manifest("karpenter.sh/v1", "NodePool", name, spec={"template": template})


def pod_spec(cpu="1", **fields):
    return {"containers": [{"name": "app", "image": "pause", "resources": {"requests": {"cpu": cpu}}}], **fields}


def workload(name="web", kind="Deployment", pod=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod or pod_spec()}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template, **spec}
    return manifest("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec=spec)


def edited(original, changes):
    """A copy with values set at paths such as `spec.taints[0].key`. None removes a field."""
    result = copy.deepcopy(original)
    for path, value in changes.items():
        *parents, last = split_field(path)
        target = result
        for key in parents:
            target = target[key] if isinstance(key, int) else target.setdefault(key, {})
        if value is None:
            del target[last]
        else:
            target[last] = value
    return result


def text_of(*manifests):
    return yaml.safe_dump_all(manifests, sort_keys=False)


def with_pool(*manifests):
    return text_of(class_manifest(), pool(), *manifests)


def path_of(body):
    """Where an API server takes new objects of this kind."""
    kind = body["kind"]
    plural = KINDS[kind].plural if kind in KINDS else f"{kind.lower()}s"
    return f"/apis/{body['apiVersion']}/{'namespaces/default/' * (kind == 'CapacityBuffer')}{plural}"


def refusal(cluster, body):
    """Why the API server would refuse the object, or None."""
    status, answer = cluster.request("POST", f"{path_of(body)}?dryRun=All&fieldValidation=Strict", body)
    assert status in (201, 400, 422), answer
    return None if status == 201 else answer["message"]
