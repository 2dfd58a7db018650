"""What EventBridge messages and EC2's status checks say about instances."""

import json
from typing import Literal, NamedTuple

from headrace.core.api.meta import Json
from headrace.core.times import SECOND_MS, parse_time


class Cause(NamedTuple):
    name: str
    event_reason: str
    action: Literal["warn", "drain", "force"]


SPOT = Cause("spot_interrupted", "SpotInterrupted", "drain")
RESERVATION = Cause("capacity_reservation_interrupted", "CapacityReservationInstanceInterrupted", "drain")
BLOCK_ENDING = Cause("capacity_block_expiring", "CapacityBlockExpiring", "drain")
_STOPPED = Cause("instance_stopped", "InstanceStopping", "drain")
_TERMINATED = Cause("instance_terminated", "InstanceTerminating", "drain")
_SCHEDULED_CHANGE = Cause("scheduled_change", "InstanceUnhealthy", "drain")
_BY_DETAIL_TYPE = {
    "EC2 Spot Instance Interruption Warning": SPOT,
    "EC2 Capacity Reservation Instance Interruption Warning": RESERVATION,
    "EC2 Instance Rebalance Recommendation": Cause("rebalance_recommendation", "SpotRebalanceRecommendation", "warn"),
}
_BY_STATE = {"stopping": _STOPPED, "stopped": _STOPPED, "shutting-down": _TERMINATED, "terminated": _TERMINATED}
_FAILING_FOR_MS = 120 * SECOND_MS


class Event(NamedTuple):
    cause: Cause
    instance_ids: tuple[str, ...]
    at_ms: int = 0


def parse_message(body: str) -> Event | None:
    """None for a message that asks for nothing, however malformed."""
    try:
        message = json.loads(body)
        cause, ids = _cause(message)
        if message["version"] != "0" or cause is None:
            return None
        return Event(
            cause, tuple(each for each in ids if each.startswith("i-") and each[2:].isalnum()), _time_ms(message)
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _time_ms(message: Json) -> int:
    try:
        return parse_time(str(message.get("time", "")))
    except ValueError:
        return 0


def _cause(message: Json) -> tuple[Cause | None, list[str]]:
    source, detail_type, detail = message["source"], message["detail-type"], message["detail"]
    if (source, detail_type) == ("aws.health", "AWS Health Event"):
        applies = (detail["service"], detail["eventTypeCategory"]) == ("EC2", "scheduledChange")
        return _SCHEDULED_CHANGE if applies else None, [entity["entityValue"] for entity in detail["affectedEntities"]]
    if source != "aws.ec2":
        return None, []
    if detail_type == "EC2 Instance State-change Notification":
        return _BY_STATE.get(detail["state"].lower()), [detail["instance-id"]]
    return _BY_DETAIL_TYPE.get(detail_type), [detail["instance-id"]]


def status_cause(status: Json, now_ms: int) -> Cause | None:
    """For one entry of DescribeInstanceStatus."""
    for check, name in (("InstanceStatus", "instance_status"), ("SystemStatus", "system_status")):
        for detail in status.get(check, {}).get("Details", ()):
            since = detail.get("ImpairedSince")
            if detail.get("Status") == "failed" and since and now_ms - since.timestamp() * 1000 >= _FAILING_FOR_MS:
                return Cause(name, "InstanceUnhealthy", "force")
    # EC2 keeps finished events listed for a week, marked only in their text.
    if any(
        not each.get("Description", "").startswith(("[Completed]", "[Canceled]")) for each in status.get("Events", ())
    ):
        return Cause("event_status", "InstanceUnhealthy", "drain")
    return None
