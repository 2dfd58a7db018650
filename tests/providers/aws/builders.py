"""Manifests for the AWS tests."""

import msgspec

from headrace.core.clouds.aws.node_class import EC2NodeClassSpec

CLUSTER = "test"
DISCOVERY = {"karpenter.sh/discovery": CLUSTER}
NODE_ROLE = f"KarpenterNodeRole-{CLUSTER}"


def class_manifest(name="default", **fields):
    """A field given as None is left out."""
    defaults = {
        "role": NODE_ROLE,
        "subnetSelectorTerms": [{"tags": DISCOVERY}],
        "securityGroupSelectorTerms": [{"tags": DISCOVERY}],
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
    }
    return {
        "apiVersion": "karpenter.k8s.aws/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": name},
        "spec": {key: value for key, value in (defaults | fields).items() if value is not None},
    }


def spec(alias="al2023@latest", **fields):
    manifest = class_manifest(**{"amiSelectorTerms": [{"alias": alias}]} | fields)
    return msgspec.convert(manifest["spec"], EC2NodeClassSpec)
