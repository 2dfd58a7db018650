"""NodeClaims that no plan stands behind, such as those that people write."""

from testbed.driver import simulation
from testbed.manifests import NODE_CLASS
from tests.core.controllers.looking import events


def create_claim(sim, name, cpu):
    spec = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
        "requirements": [{"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": ["m5"]}],
        "resources": {"requests": {"cpu": cpu}},
    }
    sim.world.store.create("NodeClaim", {"apiVersion": "karpenter.sh/v1", "metadata": {"name": name}, "spec": spec})


def test_a_small_claim_does_not_get_the_type_of_a_large_one(tmp_path):
    with simulation(tmp_path, NODE_CLASS) as sim:
        sim.run_for("10s")
        create_claim(sim, "small", "1")
        create_claim(sim, "large", "60")
        sim.run_for("30s")
        assert [claim["status"]["capacity"]["cpu"] for claim in sim.objects("NodeClaim")] == ["2", "64"]


def test_a_claim_whose_class_is_missing_is_told_so_and_deleted(tmp_path):
    with simulation(tmp_path) as sim:
        create_claim(sim, "lost", "1")
        sim.run_for("30s")
        assert [event["message"] for event in events(sim, "NodeClassResolutionError")] == [
            "EC2NodeClass/default does not exist"
        ]
        assert sim.objects("NodeClaim") == []
