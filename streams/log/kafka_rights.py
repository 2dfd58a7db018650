"""Asks Kafka what this user may do with topics. aiokafka stops short of the version of Metadata that tells."""

from collections.abc import Sequence

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

# Each operation's bit, by its code in Kafka's protocol.
_NEEDED = {"Read": 1 << 3, "Write": 1 << 4}
_TEXT = String("utf-8")
_PARTITIONS = Array(
    ("error_code", Int16),
    ("partition", Int32),
    ("leader", Int32),
    ("leader_epoch", Int32),
    ("replicas", Array(Int32)),
    ("in_sync", Array(Int32)),
    ("offline", Array(Int32)),
)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 8
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            Array(
                ("error_code", Int16),
                ("topic", _TEXT),
                ("is_internal", Boolean),
                ("partitions", _PARTITIONS),
                ("operations", Int32),
            ),
        ),
        ("cluster_operations", Int32),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _Answer
    SCHEMA = Schema(
        ("topics", Array(_TEXT)), ("create", Boolean), ("cluster_operations", Boolean), ("topic_operations", Boolean)
    )


class _RightsRequest(Request[_Question]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: Sequence[str]) -> None:
        self._topics = list(topics)

    def build(self, question: type[_Question]) -> _Question:
        return question(self._topics, False, False, True)


async def denied_operations(admin: AIOKafkaAdminClient, topics: Sequence[str]) -> dict[str, list[str]]:
    """By topic name. A broker that does not tell is taken to deny nothing."""
    try:
        answer = await admin._send_request(_RightsRequest(topics))
    except NotImplementedError:
        return {}
    return {
        name: [operation for operation, bit in _NEEDED.items() if not allowed & bit]
        for _, name, _, _, allowed in answer.topics
        if allowed > 0
    }
