"""`headrace topics`."""

from typing import Annotated

import typer

from headrace.cli.options import Broker, ClusterName, Format, Output, Retention
from headrace.cli.output import print_json, print_table
from headrace.core.base.errors import InputError
from headrace.core.base.words import count
from headrace.tools.output import warn


def topics(
    cluster_name: ClusterName = "default",
    broker: Broker = None,
    create: Annotated[bool, typer.Option("--create", help="Create those that the broker lacks.")] = False,
    retention: Retention = "168h",
    pods: Annotated[int, typer.Option(min=0, max=10**9, help="The cluster's size, for the estimates.")] = 3000,
    pod_starts_per_hour: Annotated[int, typer.Option(min=0, max=10**9, help="Its churn, likewise.")] = 1000,
    output: Output = Format.TABLE,
) -> None:
    """Print a cluster's Kafka topics with their settings and disk estimates, or create them."""
    import asyncio

    from headrace.core.base.times import format_duration
    from headrace.streams.log.kafka import KafkaLog
    from headrace.streams.log.kafka_settings import MAX_REPLICAS, topic_config
    from headrace.streams.log.sizing import estimate_bytes
    from headrace.streams.log.topics import Topic, group_name
    from headrace.tools.settings.values import read_duration_ms

    history_ms, prefix = read_duration_ms("--retention", retention, at_least="1h"), group_name(cluster_name)
    if create:
        if broker is None:
            raise InputError(field="--create", problem="it needs a broker", fix="Give --broker kafka://HOST:PORT")
        log = KafkaLog(broker, cluster_name, history_ms)
        missing = asyncio.run(log.missing_topics())
        asyncio.run(log.ensure_topics())
        warn([f"created {count(len(missing), 'topic')}; the others stay as they are"], label="note")
    sizes = {topic: estimate_bytes(topic, history_ms, pods, pod_starts_per_hour) for topic in Topic}
    configs = {topic: topic_config(topic, history_ms, MAX_REPLICAS) for topic in Topic}
    if output is Format.JSON:
        described = [
            {"name": f"{prefix}.{topic}", "partitions": 1, "config": configs[topic], "estimatedBytes": size}
            for topic, size in sizes.items()
        ]
        print_json({"topics": described, "estimatedBytes": sum(sizes.values())})
        return
    rows = [
        (
            f"{prefix}.{topic}",
            configs[topic]["cleanup.policy"],
            "-" if (kept_ms := topic.retention_ms(history_ms)) is None else format_duration(kept_ms),
            f"{size / 1e6:,.1f}",
        )
        for topic, size in sizes.items()
    ]
    print_table("Topics, each with one partition", ["name", "cleanup", "kept for", "MB"], rows, right=["MB"])
    print(
        f"Roughly {sum(sizes.values()) / 1e9:,.1f} GB for each replica, at {count(pods, 'pod')} and "
        f"{count(pod_starts_per_hour, 'pod start')} an hour."
    )
