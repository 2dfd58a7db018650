"""Upstream's AWS examples, from a real API server to a launch, under our CRDs and under upstream's."""

from pathlib import Path

import msgspec
import pytest
import yaml

from headrace.core.clouds.aws.node_class import EC2NodeClassSpec
from tests.providers.aws import boot_data
from tests.providers.aws.builders import CLUSTER
from tests.providers.aws.fixtures import aws

__all__ = ["aws"]

OUR_CRDS = Path(__file__).parents[2] / "deploy" / "crds"
BROKEN = "windows-custom-userdata"
TAINT = {"key": "example", "value": "yes", "effect": "NoSchedule"}
# Enough families and generations for the examples' minValues, and sizes for large-instances.
TYPES = r"[cmr][5-7][adig]?\.(large|8xlarge)"


def examples(shared):
    paths = sorted((shared / "reference/aws").glob("*.yaml"))
    texts = {path.stem: path.read_text() for path in paths if not path.stem.startswith("v1beta1")}
    return {name: text.replace("${CLUSTER_NAME}", CLUSTER) for name, text in texts.items()}


def with_a_pod(name, text):
    """The pool and class under a name of their own, with a label, a taint and a kubelet setting to look for."""
    documents = {each["kind"]: each for each in yaml.safe_load_all(text) if each}
    pool, node_class = documents["NodePool"], documents["EC2NodeClass"]
    pool["metadata"]["name"] = node_class["metadata"]["name"] = name
    template = pool["spec"]["template"]
    template["spec"]["nodeClassRef"] |= {"name": name, "group": "karpenter.k8s.aws"}
    template["spec"].setdefault("taints", []).append(TAINT)
    template.setdefault("metadata", {}).setdefault("labels", {})["example"] = name
    node_class["spec"].setdefault("kubelet", {})["maxPods"] = 17
    spec = {"nodeSelector": {"example": name}, "tolerations": [{"operator": "Exists"}]}
    spec["containers"] = [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}]
    return pool, node_class, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def check_boot_data(name, class_spec, text):
    spec = msgspec.convert(class_spec, EC2NodeClassSpec)
    if spec.family == "Custom":
        assert text == spec.user_data
        return
    boot = boot_data.read(spec.family, text)
    assert (boot.cluster, boot.labels["example"], boot.max_pods) == (CLUSTER, name, 17)
    assert boot.taints >= {"example=yes:NoSchedule", "karpenter.sh/unregistered=:NoExecute"}
    own_lines = (spec.user_data or "").splitlines()
    assert all(line in text for line in own_lines if "boundary" not in line.lower() and not line.startswith("--"))


@pytest.mark.parametrize("crds", ["ours", "upstream"])
def test_every_example_launches(crds, shared, aws, cluster, start_headrace, tmp_path):
    cluster.apply(OUR_CRDS if crds == "ours" else shared / "reference/crds")
    texts = examples(shared)
    assert len(texts) == 22
    valid = "\n---\n".join(text for name, text in texts.items() if name != BROKEN)
    cluster.kubectl("create", "--dry-run=server", "-f", "-", input=valid)
    assert "nodeClassRef.group" in cluster.kubectl(
        "create", "--dry-run=server", "-f", "-", input=texts[BROKEN], check=False
    )

    aws.cloud.type_pattern = TYPES
    for image_id, arch in (("ami-123", "x86_64"), ("ami-456", "arm64")):
        aws.cloud.add_image(image_id, arch, ImageId=image_id)
    manifests = {name: with_a_pod(name, text) for name, text in texts.items()}
    cluster.apply(*(each for trio in manifests.values() for each in trio))
    flags = ["--cluster-name", CLUSTER, "--data-dir", tmp_path / "log", "--kubeconfig", cluster.kubeconfig]
    headrace = start_headrace("run", "--provider=aws", *flags, env={"EKS_CONTROL_PLANE": "true"})

    def launched():
        claims = cluster.items("/apis/karpenter.sh/v1/nodeclaims")
        ids = {each["metadata"]["labels"]["example"]: each.get("status", {}).get("providerID") for each in claims}
        return all(map(ids.get, texts)) and ids

    for name, provider_id in headrace.wait_until(launched, "a launch from every pool", interval=1).items():
        template = aws.cloud.template_of[provider_id.rpartition("/")[2]]
        check_boot_data(name, manifests[name][1]["spec"], template.user_data)
    classes = cluster.items("/apis/karpenter.k8s.aws/v1/ec2nodeclasses")
    unmet = {
        (each["metadata"]["name"], condition["type"])
        for each in classes
        for condition in each["status"]["conditions"]
        if condition["status"] != "True"
    }
    # Their scripts do not register the unregistered taint.
    assert unmet == {(name, "NodesRegisterTainted") for name in ("custom-family", "custom-family-with-alias")}
    assert "Traceback" not in headrace.output()


def test_the_broken_example_gets_a_clear_error(shared, run_headrace):
    done = run_headrace("validate", "-f", shared / f"reference/aws/{BROKEN}.yaml", status=None)
    assert done.returncode != 0
    assert "nodeClassRef.group" in done.stdout + done.stderr
