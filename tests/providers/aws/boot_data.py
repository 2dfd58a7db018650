"""Reads boot data back the way each image does, into one shape."""

import email
import re
import shlex
import subprocess
import tomllib
from typing import NamedTuple

import yaml


class Boot(NamedTuple):
    cluster: str
    labels: dict
    taints: set
    max_pods: int
    # The family's own form of all settings.
    settings: dict


def parts(text):
    message = email.message_from_string(text)
    assert message.get_content_type() == "multipart/mixed"
    assert not message.defects
    return [(part.get_content_type(), part.get_payload()) for part in message.get_payload()]


def read(family, text):
    readers = {"AL2": _al2, "AL2023": _al2023, "Bottlerocket": _bottlerocket}
    return readers.get(family, _windows)(text)


def _pairs(text):
    return dict(pair.split("=") for pair in text.split(","))


def _from_flags(cluster, text, others):
    flags = dict(flag.removeprefix("--").split("=", 1) for flag in text.split())
    taints = set(flags["register-with-taints"].split(","))
    return Boot(cluster, _pairs(flags["node-labels"]), taints, int(flags["max-pods"]), flags | others)


def _al2(text):
    kind, script = parts(text)[-1]
    assert kind == "text/x-shellscript"
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    program, cluster, *words = shlex.split(script[script.index("/etc/eks") :])
    assert program == "/etc/eks/bootstrap.sh"
    options = dict(zip(words[::2], words[1::2], strict=True))
    return _from_flags(cluster, options["--kubelet-extra-args"], options)


def _al2023(text):
    kind, body = parts(text)[-1]
    config = yaml.safe_load(body)
    assert (kind, config["apiVersion"], config["kind"]) == (
        "application/node.eks.aws",
        "node.eks.aws/v1alpha1",
        "NodeConfig",
    )
    spec = config["spec"]
    kubelet, (labels,) = spec["kubelet"]["config"], spec["kubelet"]["flags"]
    taints = {"{key}={value}:{effect}".format(**taint) for taint in kubelet["registerWithTaints"]}
    return Boot(
        spec["cluster"]["name"],
        _pairs(labels.removeprefix("--node-labels=")),
        taints,
        kubelet["maxPods"],
        kubelet | spec,
    )


def _bottlerocket(text):
    settings = tomllib.loads(text)["settings"]
    own = settings["kubernetes"]
    taints = {f"{key}={each}" for key, values in own["node-taints"].items() for each in values}
    return Boot(own["cluster-name"], own["node-labels"], taints, own["max-pods"], settings | own)


def _windows(text):
    block = re.fullmatch(
        r"""<powershell>\n(.*)& "[^"]+Start-EKSBootstrap.ps1"((?: -\w+ '(?:[^']|'')*')+)\n</powershell>""", text, re.S
    )
    assert "powershell>" not in block[1]
    options = {name: value.replace("''", "'") for name, value in re.findall(r" -(\w+) '((?:[^']|'')*)'", block[2])}
    return _from_flags(options["EKSClusterName"], options["KubeletExtraArgs"], options)
