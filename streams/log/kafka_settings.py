"""The settings that Headrace gives its Kafka topics, and what is wrong with those that it finds."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace.streams.log.parts import MAX_RECORD_BYTES
from headrace.streams.log.topics import HOUR_MS, Topic

MAX_REPLICAS = 3
_MAX_MESSAGE_BYTES = 1_000_000
# Kafka's limit counts a batch's framing too.
_LEAST_MESSAGE_BYTES = MAX_RECORD_BYTES + 1_000
# Hosted services fix some settings themselves. These can be left to the broker, the least missed first.
_OPTIONAL = (
    "unclean.leader.election.enable",
    "segment.ms",
    "min.insync.replicas",
    "compression.type",
    "retention.bytes",
    "message.timestamp.type",
    "max.message.bytes",
    "retention.ms",
)


def topic_config(topic: Topic, history_ms: int, replicas: int) -> dict[str, str]:
    """Settings that are stated outright, so that a broker's defaults cannot lose records."""
    retention_ms = topic.retention_ms(history_ms)
    config: dict[str, object] = {
        "cleanup.policy": _cleanup_policy(topic),
        "retention.ms": -1 if retention_ms is None else retention_ms,
        "retention.bytes": -1,
        # Only closed segments are deleted or compacted, and recovery reads the whole changelog.
        "segment.ms": HOUR_MS // 6 if retention_ms is None else max(retention_ms // 7, HOUR_MS // 6),
        "message.timestamp.type": "CreateTime",
        "max.message.bytes": _MAX_MESSAGE_BYTES,
        "min.insync.replicas": max(1, replicas - 1),
        "unclean.leader.election.enable": "false",
        "compression.type": "producer",
    }
    return {name: str(value) for name, value in config.items()}


def _cleanup_policy(topic: Topic) -> str:
    return "compact" if topic.compacted else "delete"


def setting_to_give_up(config: Mapping[str, str], refusal: str) -> str | None:
    """One that the refusal names, if it names any. Its wording differs from one service to the next."""
    optional = [name for name in _OPTIONAL if name in config]
    return next((name for name in optional if name in refusal), next(iter(optional), None))


class Flaw(NamedTuple):
    """Topics that share one share its words, so that it is reported once."""

    finding: str
    fix: str
    # Whether it loses or refuses records even while every broker is well.
    is_grave: bool


def flaws_of(topic: Topic, config: Mapping[str, str], replicas: int, brokers: int) -> Iterator[Flaw]:
    """A setting that the broker does not show is taken to be right."""

    def wrong(name: str, harm: str, wanted: object, *, is_grave: bool) -> Flaw:
        return Flaw(f"{name} is {config[name]}, so {harm}", f"set {name} to {wanted}", is_grave)

    policy = _cleanup_policy(topic)
    if config.get("cleanup.policy", policy) != policy:
        harm = "records that are still needed expire" if topic.compacted else "records are refused or dropped"
        yield wrong("cleanup.policy", harm, policy, is_grave=True)
    if not topic.compacted and 0 <= int(config.get("retention.ms", -1)) < HOUR_MS:
        yield wrong(
            "retention.ms", "records may expire before a restart reads them", f"{HOUR_MS} or more", is_grave=True
        )
    if int(config.get("max.message.bytes", _MAX_MESSAGE_BYTES)) < _LEAST_MESSAGE_BYTES:
        yield wrong("max.message.bytes", "large records are refused", _MAX_MESSAGE_BYTES, is_grave=True)
    if config.get("unclean.leader.election.enable") == "true":
        yield wrong("unclean.leader.election.enable", "a failover can lose decisions", "false", is_grave=False)
    if config.get("message.timestamp.type") == "LogAppendTime":
        yield wrong("message.timestamp.type", "recovery reads the whole journal", "CreateTime", is_grave=False)
    if replicas < min(brokers, MAX_REPLICAS):
        yield Flaw(f"the replication factor is {replicas}, and there are {brokers} brokers", "add replicas", False)
