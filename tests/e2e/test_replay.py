"""`replay --verify` on a real run over Kafka."""

import asyncio
import json
import time
import uuid

from msgspec.structs import replace

from headrace.core.base.times import HOUR_MS, format_time
from headrace.core.records.changes import Proposal
from headrace.streams.log.protocol import open_log
from headrace.streams.log.records import DECISIONS, JOURNAL, publish, read
from testbed.manifests import NODE_CLASS, deployment, pool
from testbed.services.cluster import CRDS


async def copy_with_one_price_changed(broker, source_name, target_name):
    """Kafka's records cannot be rewritten, so the altered one goes into a copy. Returns its position."""
    source, target = (open_log(broker=broker, cluster_name=name) for name in (source_name, target_name))
    async with source, target:
        await target.claim("copy", time.time_ns() // 1_000_000)
        records = [stored.value async for stored in read(source, JOURNAL)]
        index, proposal = next(
            (index, change)
            for index, record in enumerate(records)
            for change in record.changes
            if isinstance(change, Proposal) and change.plan and change.plan.nodes
        )
        nodes = (replace(proposal.plan.nodes[0], price=0.001), *proposal.plan.nodes[1:])
        forged = replace(proposal, plan=replace(proposal.plan, nodes=nodes))
        record = records[index]
        records[index] = replace(record, changes=tuple(forged if each is proposal else each for each in record.changes))
        await publish(target, JOURNAL, *records, at_ms=records[0].at_ms)
        await publish(
            target, DECISIONS, *[each.value async for each in read(source, DECISIONS)], at_ms=records[0].at_ms
        )
    return str(record.position)


def test_launches_consolidation_repair_and_a_kill_all_replay(kafka, cluster, start_headrace, run_headrace):
    name = uuid.uuid4().hex
    log = ("--broker", kafka.url, "--cluster-name", name)
    cluster.apply(CRDS)
    flags = ("--boot-seconds", 2, "--disable-leader-election", "--feature-gates", "NodeRepair=true")
    environment = {"KUBECONFIG": cluster.kubeconfig, "PYTHONHASHSEED": "1"}
    headrace = start_headrace("run", "--provider", "simulated", *flags, *log, env=environment)
    cluster.apply(NODE_CLASS, pool(disruption={"budgets": [{"nodes": "100%"}]}), deployment("web", 14))

    def runs(replicas):
        return (
            cluster.get("/apis/apps/v1/namespaces/default/deployments/web")["status"].get("readyReplicas") == replicas
        )

    def node_names():
        return {node["metadata"]["name"] for node in cluster.items("/api/v1/nodes")}

    headrace.wait_until(lambda: runs(14), "14 running pods")
    headrace.kill()
    cluster.kubectl("scale", "deployment/web", "--replicas=1")
    large = node_names()
    headrace.start()
    headrace.wait_until(lambda: not large & node_names() and runs(1), "one small node", timeout=240)

    (node,) = node_names()
    since = format_time(time.time_ns() // 1_000_000 - HOUR_MS)
    broken = {"type": "KernelReady", "status": "False", "reason": "Test", "lastTransitionTime": since}
    cluster.kubectl(
        "patch", "node", node, "--subresource=status", "-p", json.dumps({"status": {"conditions": [broken]}})
    )
    headrace.wait_until(lambda: node not in node_names() and runs(1), "the repair")

    # The controller is still running.
    verify = ("replay", "--verify", "-o", "json")
    verdict = json.loads(run_headrace(*verify, *log, env={"PYTHONHASHSEED": "2"}).stdout)
    assert verdict["mismatches"] == 0 and verdict["otherBuilds"] == {}
    assert verdict["proposals"] >= 4 and verdict["checkpoints"] == 2
    assert {"launch", "disrupt", "remove"} <= verdict["decisionsByType"].keys()
    explanation = run_headrace("explain", "node", node, *log).stdout
    assert "(underutilized, d-" in explanation and "KernelReady" in explanation
    assert headrace.stop() == 0
    assert "Recovered from the checkpoint" in headrace.output()

    position = asyncio.run(copy_with_one_price_changed(kafka.url, name, f"{name}-altered"))
    altered = run_headrace(
        *verify, "--broker", kafka.url, "--cluster-name", f"{name}-altered", "--to", position, status=1
    )
    first = json.loads(altered.stdout)["firstMismatch"]
    assert (first["position"], first["field"], first["recorded"]) == (position, "plan.nodes[0].price", "0.001")
