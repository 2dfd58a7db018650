"""`headrace run` as a process, against a real control plane, on Kafka and on the embedded log."""

import asyncio
import uuid
from collections import Counter
from contextlib import closing

import pytest

from headrace.providers.simulated.ledger import Ledger
from headrace.streams.log.protocol import open_log
from headrace.streams.log.records import DEAD_LETTERS, DECISIONS, read
from headrace.streams.replay.refold import JournalFollower
from testbed.services.cluster import CRDS

MANIFESTS = """
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: test}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: test}}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  disruption: {consolidateAfter: Never}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: ["4", "8"]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: web, resources: {requests: {cpu: 250m, memory: 256Mi}}}
"""


def ready_replicas(cluster):
    return cluster.get("/apis/apps/v1/namespaces/default/deployments/web")["status"].get("readyReplicas", 0)


def check_fleet(cluster, ledger):
    """Pods run on Headrace's nodes, and instances, claims and nodes match one to one."""
    instances = [record.instance for record in ledger.records]
    assert max(Counter(instance.claim for instance in instances).values()) == 1
    claims = cluster.items("/apis/karpenter.sh/v1/nodeclaims")
    assert {claim["metadata"]["name"]: claim["status"]["providerID"] for claim in claims} == {
        instance.claim: instance.provider_id for instance in instances
    }
    pods = cluster.items("/api/v1/namespaces/default/pods")
    assert {pod["status"]["phase"] for pod in pods} == {"Running"}
    assert {pod["spec"]["nodeName"] for pod in pods} == {claim["status"].get("nodeName") for claim in claims}


async def check_log(place):
    async with open_log(**place) as log:
        assert [stored.value.cause async for stored in read(log, DEAD_LETTERS)] == []
        published = [stored.value async for stored in read(log, DECISIONS)]
        refolded = [decision async for _, outputs in JournalFollower().catch_up(log) for decision in outputs.decisions]
    assert "launch" in {decision.type for decision in published}
    assert [decision.number for decision in published] == list(range(1, len(published) + 1))
    assert [decision.hash for decision in published] == [decision.hash for decision in refolded[: len(published)]]


@pytest.mark.parametrize("log", ["kafka", "embedded"])
def test_pending_pods_get_nodes_even_across_a_kill(log, request, cluster, start_headrace, tmp_path):
    if log == "kafka":
        place = {"broker": request.getfixturevalue("kafka").url, "cluster_name": uuid.uuid4().hex}
        flags = ["--broker", place["broker"], "--cluster-name", place["cluster_name"]]
    else:
        place = {"data_dir": tmp_path / "log"}
        # The run on Kafka already waits for a dead holder's Lease to run out.
        flags = ["--data-dir", place["data_dir"], "--disable-leader-election"]
    cluster.apply(CRDS)
    environment = {"KUBECONFIG": cluster.kubeconfig, "HEADRACE_SIMULATED_CLOUD": tmp_path / "cloud.sqlite"}
    headrace = start_headrace("run", "--provider", "simulated", "--boot-seconds", 2, *flags, env=environment)
    cluster.apply(MANIFESTS)

    with closing(Ledger(tmp_path / "cloud.sqlite")) as ledger:
        cluster.kubectl("scale", "deployment/web", "--replicas=200")
        headrace.wait_until(lambda: ready_replicas(cluster) == 200, "200 running pods")
        check_fleet(cluster, ledger)

        # The worst moment: the cloud has launched, and the claims do not know of it yet.
        launched = len(ledger.records)
        cluster.kubectl("scale", "deployment/web", "--replicas=300")
        headrace.wait_until(lambda: len(ledger.records) > launched, "another launch", interval=0.001)
        headrace.kill()
        assert ready_replicas(cluster) < 300
        headrace.start()
        headrace.wait_until(lambda: ready_replicas(cluster) == 300, "300 running pods")
        check_fleet(cluster, ledger)

    assert headrace.stop() == 0
    assert "Recovered from the checkpoint" in headrace.output()
    assert "Traceback" not in headrace.output()
    assert [node for node in cluster.items("/api/v1/nodes") if node["spec"].get("unschedulable")] == []
    asyncio.run(check_log(place))
