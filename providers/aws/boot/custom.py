"""Custom boot data: the user's own, with the taint that keeps pods off a node until it is registered."""

import json
import re
import tomllib

import tomli_w

from headrace.core.api.labels import UNREGISTERED_TAINT
from headrace.core.clouds.aws.bottlerocket import kubernetes_settings
from headrace.providers.aws.boot import linux
from headrace.providers.aws.boot.request import BootError

_KEY, _EFFECT = UNREGISTERED_TAINT.key, UNREGISTERED_TAINT.effect
TAINT = f"{_KEY}:{_EFFECT}"
# Not before a variable, which may be empty.
_TAINTS_FLAG = re.compile(r"""--register-with-taints[= ]\\?["']?(?=\w)""")
_EXTRA_FLAGS = re.compile(r"""(--kubelet-extra-args|-KubeletExtraArgs) ["'](?![^\n]*\$)""")


def has_taint(text: str) -> bool:
    return _KEY in text


def with_taint(text: str) -> str:
    """Unchanged where the taint is there, or where adding it could displace the user's own."""
    if has_taint(text):
        return text
    if kubernetes_settings(text):
        document = tomllib.loads(text)
        taints = document["settings"]["kubernetes"].setdefault("node-taints", {})
        if isinstance(taints, dict):
            taints[_KEY] = [f":{_EFFECT}"]
        return tomli_w.dumps(document)
    if _TAINTS_FLAG.search(text):
        return _TAINTS_FLAG.sub(rf"\g<0>{_KEY}=:{_EFFECT},", text)
    if "taint" in text.lower():
        return text
    if _EXTRA_FLAGS.search(text):
        return _EXTRA_FLAGS.sub(rf"\g<0>--register-with-taints={_KEY}=:{_EFFECT} ", text)
    return _with_node_config(text)


def _with_node_config(text: str) -> str:
    """nodeadm merges the NodeConfigs of an archive."""
    config = {"registerWithTaints": [{"key": _KEY, "effect": _EFFECT}]}
    own = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {"kubelet": {"config": config}}}
    try:
        return linux.with_last_node_config(text, json.dumps(own))
    except BootError:
        return text
