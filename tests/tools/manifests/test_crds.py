from pathlib import Path

import yaml

from tests.tools.manifests.admission_cases import ACCEPTED, CLAIM, REFUSED
from tests.tools.manifests.builders import edited, path_of, pool, refusal

DEPLOYED = Path(__file__).parents[3] / "deploy" / "crds"


def test_the_deployed_crds_are_current(run_headrace, tmp_path):
    run_headrace("crds", "--dir", tmp_path)
    generated, deployed = ({f.name: f.read_text() for f in folder.glob("*.yaml")} for folder in (tmp_path, DEPLOYED))
    assert len(generated) == 6
    assert generated == deployed, "run `headrace crds --dir deploy/crds`"


def test_an_api_server_enforces_the_crds(start_cluster, run_headrace):
    cluster = start_cluster(controllers=False)
    cluster.apply(*yaml.safe_load_all(run_headrace("crds").stdout))

    assert [reason for body in ACCEPTED if (reason := refusal(cluster, body))] == []
    assert [body for body, _ in REFUSED if not refusal(cluster, body)] == []

    stored = cluster.call("POST", path_of(pool()), pool())["spec"]
    assert stored["template"]["spec"]["expireAfter"] == "720h"
    assert stored["disruption"] == {
        "consolidationPolicy": "WhenEmptyOrUnderutilized",
        "consolidateAfter": "0s",
        "budgets": [{"nodes": "10%"}],
    }

    cluster.call("POST", path_of(CLAIM), CLAIM)
    for path, patch in (
        ("nodepools/general", {"replicas": 1}),
        ("nodepools/general", {"template": {"spec": {"nodeClassRef": {"kind": "AKSNodeClass"}}}}),
        ("nodeclaims/one", {"expireAfter": "1h"}),
    ):
        status, answer = cluster.request("PATCH", f"/apis/karpenter.sh/v1/{path}", {"spec": patch})
        assert status == 422 and "cannot be" in answer["message"]

    cluster.call("POST", path_of(pool()), edited(pool("static"), {"spec.replicas": 1}))
    cluster.kubectl("scale", "nodepool/static", "--replicas=3")
    status = {"nodes": 2, "resources": {"cpu": "8"}, "conditions": [{"type": "Ready", "status": "True"}]}
    assert cluster.call("PATCH", f"{path_of(pool())}/static/status", {"status": status})["spec"]["replicas"] == 3
    header, row = (line.split() for line in cluster.kubectl("get", "nodepool/static", "-o=wide").splitlines())
    assert header == ["NAME", "NODECLASS", "NODES", "READY", "AGE", "WEIGHT", "CPU", "MEMORY"]
    assert (row[:4], row[-1]) == (["static", "default", "2", "True"], "8")
