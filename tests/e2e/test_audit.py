"""The log's readers beside a running controller, on Kafka and a real control plane, with secrets in the cluster."""

import asyncio
import json
import uuid

from headrace.streams.log.checkpoints import every_checkpoint
from headrace.streams.log.protocol import open_log
from headrace.streams.log.topics import Topic
from testbed.manifests import NODE_CLASS, deployment, pool
from testbed.services.cluster import CRDS

SECRET = "hunter2"


def leaky_manifests():
    annotations = {"vault/token": SECRET}
    web = deployment("web", 3, annotations=annotations)
    (container,) = web["spec"]["template"]["spec"]["containers"]
    container |= {"command": [SECRET], "args": [f"--password={SECRET}"], "env": [{"name": "KEY", "value": SECRET}]}
    node_class = NODE_CLASS | {"spec": NODE_CLASS["spec"] | {"userData": f"#!/bin/sh\necho {SECRET}"}}
    manifests = node_class, pool(disruption={"consolidateAfter": "Never"}), web
    return [each | {"metadata": each["metadata"] | {"annotations": annotations}} for each in manifests]


async def stored_bytes(broker, cluster_name):
    """Of every topic, and of every checkpoint once it is unpacked."""
    async with open_log(broker=broker, cluster_name=cluster_name) as log:
        records = [entry.value or b"" for topic in Topic async for entry in log.read(topic)]
        shards = [shard async for checkpoint in every_checkpoint(log) for shard in checkpoint.shards().values()]
    return b"".join(records), b"".join(shards)


def test_readers_follow_a_run_and_show_no_secret(kafka, cluster, start_headrace, run_headrace, tmp_path):
    name, export = uuid.uuid4().hex, tmp_path / "export"
    log = ("--broker", kafka.url, "--cluster-name", name)
    cluster.apply(CRDS)
    for manifest in leaky_manifests():
        cluster.apply(manifest)
    flags = ("--provider", "simulated", "--boot-seconds", 1, "--disable-leader-election")
    headrace = start_headrace("run", *flags, *log, env={"KUBECONFIG": cluster.kubeconfig})

    def wait_for_replicas(replicas):
        path = "/apis/apps/v1/namespaces/default/deployments/web"
        headrace.wait_until(lambda: cluster.get(path)["status"].get("readyReplicas") == replicas, "running pods")

    def exported():
        return "".join(path.read_text() for path in export.glob("*.jsonl"))

    wait_for_replicas(3)
    tap = start_headrace("tap", *log, "--follow", "--name", "audit", "--to", export)
    watch = start_headrace("status", *log, "--watch")
    tap.wait_until(exported, "the first decisions")
    tap.kill()
    watch.wait_until(lambda: "3 pods, 0 pending" in watch.output(), "the first status")
    # The new epoch takes a checkpoint that holds the pods.
    assert headrace.stop() == 0
    headrace.start()
    cluster.kubectl("scale", "deployment/web", "--replicas=8")
    tap.start()
    wait_for_replicas(8)
    watch.wait_until(lambda: "8 pods, 0 pending" in watch.output(), "the status to follow")
    watch.stop()
    assert headrace.stop() == 0

    status = json.loads(run_headrace("status", *log, "-o", "json").stdout)
    tap.wait_until(lambda: status["head"] in exported(), "the last decision")
    assert tap.stop() == 0
    run_headrace("audit", "verify", export, "--head", status["head"])

    shown = kafka.tool(
        "org.apache.kafka.tools.consumer.ConsoleConsumer",
        *("--bootstrap-server", kafka.address, "--topic", f"headrace.{name}.decisions"),
        *("--partition", "0", "--offset", "earliest", "--max-messages", str(status["decisions"])),
    )
    assert "launch" in {json.loads(line)["type"] for line in shown.splitlines()}
    run_headrace("audit", "verify", "-", "--head", status["head"], input=shown)

    run_headrace("report", *log, "--html", "page.html")
    run_headrace("explain", "node", status["nodes"][0]["name"], *log, "--export", "case.yaml")
    records, shards = asyncio.run(stored_bytes(kafka.url, name))
    for stored in (records, shards):
        assert b"default/web-" in stored and b"userData" in stored
        assert stored.count(SECRET.encode()) == 0
    texts = [
        *((tmp_path / file).read_text() for file in ("page.html", "case.yaml")),
        *(process.output() for process in (headrace, watch)),
        run_headrace("report", *log, "--cost", "--by", "label:app", "-o", "csv").stdout,
        run_headrace("tap", *log, "--topic", "journal").stdout,
        run_headrace("replay", *log, "--manifests").stdout,
        exported(),
    ]
    assert all(text and SECRET not in text for text in texts)
