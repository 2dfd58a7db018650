"""What EventBridge messages and EC2's status checks say about instances."""

import json
import re
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple

from headrace.core.api.meta import Json
from headrace.core.base.times import MINUTE_MS, SECOND_MS, parse_time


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
_EVENT_STATUS = Cause("event_status", "InstanceUnhealthy", "drain")
_BY_DETAIL_TYPE = {
    "EC2 Spot Instance Interruption Warning": SPOT,
    "EC2 Capacity Reservation Instance Interruption Warning": RESERVATION,
    "EC2 Instance Rebalance Recommendation": Cause("rebalance_recommendation", "SpotRebalanceRecommendation", "warn"),
}
_BY_STATE = {"stopping": _STOPPED, "stopped": _STOPPED, "shutting-down": _TERMINATED, "terminated": _TERMINATED}
_FAILING_FOR_MS = 120 * SECOND_MS
# How long an instance lasts after an event that names no time.
_NOTICE_MS = {SPOT: 2 * MINUTE_MS, RESERVATION: 2 * MINUTE_MS, _STOPPED: 0, _TERMINATED: 0}
# The codes of scheduled events that take the instance down. It runs on through others, such as work on the network.
_TAKES_DOWN = re.compile("retire|stop|reboot|terminat|power", re.IGNORECASE)


class Event(NamedTuple):
    cause: Cause
    instance_ids: tuple[str, ...]
    at_ms: int = 0
    ends_ms: int | None = None


def parse_message(body: str, now_ms: int) -> Event | None:
    """None for a message that asks for nothing, however malformed."""
    try:
        message = json.loads(body)
        cause, ids = _cause(message)
        if message["version"] != "0" or cause is None:
            return None
        at_ms = _time_ms(message.get("time"))
        instance_ids = tuple(each for each in ids if each.startswith("i-") and each[2:].isalnum())
        return Event(cause, instance_ids, at_ms, _ends_ms(cause, message["detail"], at_ms or now_ms))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _time_ms(text: object) -> int:
    """0 for none. AWS Health writes times as HTTP does."""
    with suppress(ValueError):
        return parse_time(str(text))
    with suppress(ValueError, OverflowError):
        return parse_time(parsedate_to_datetime(str(text)).isoformat())
    return 0


def _ends_ms(cause: Cause, detail: Json, at_ms: int) -> int | None:
    if cause == _SCHEDULED_CHANGE:
        takes_down = _TAKES_DOWN.search(str(detail.get("eventTypeCode")))
        return (_time_ms(detail.get("startTime")) or None) if takes_down else None
    if cause not in _NOTICE_MS:
        return None
    return _time_ms(detail.get("instance-termination-time")) or at_ms + _NOTICE_MS[cause]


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


def status_event(status: Json, now_ms: int) -> Event | None:
    """For one entry of DescribeInstanceStatus."""
    ids = (status["InstanceId"],)
    for check, name in (("InstanceStatus", "instance_status"), ("SystemStatus", "system_status")):
        for detail in status.get(check, {}).get("Details", ()):
            since = detail.get("ImpairedSince")
            if detail.get("Status") == "failed" and since and now_ms - since.timestamp() * 1000 >= _FAILING_FOR_MS:
                return Event(Cause(name, "InstanceUnhealthy", "force"), ids)
    # EC2 keeps finished events listed for a week, marked only in their text.
    finished = ("[Completed]", "[Canceled]")
    pending = [each for each in status.get("Events", ()) if not each.get("Description", "").startswith(finished)]
    ends = (_time_ms(each.get("NotBefore")) for each in pending if _TAKES_DOWN.search(each.get("Code", "")))
    return Event(_EVENT_STATUS, ids, ends_ms=min(filter(None, ends), default=None)) if pending else None
