"""Azure tells only the VM that it will be evicted, so the notice arrives as a condition of its Node."""

import re
from contextlib import suppress
from email.utils import parsedate_to_datetime

from headrace.core.api import labels as names
from headrace.core.api.meta import Condition
from headrace.core.base.times import MINUTE_MS, SECOND_MS, parse_time
from headrace.core.clouds.registry import CLOUDS
from headrace.core.controllers.disruption import observers
from headrace.core.controllers.nodeclaim import interruptions
from headrace.core.controllers.shared.context import Context
from headrace.core.model.offerings import Shortage
from headrace.core.records.changes import Interruption

_NOTICES = {cloud.spot_notice_condition for cloud in CLOUDS} - {""}
_NOT_BEFORE = re.compile(r"\w{3}, \d+ \w{3} \d{4} [\d:]{8} GMT")
_USUAL_NOTICE_MS = 30 * SECOND_MS
_AVOID_OFFERING_MS = 3 * MINUTE_MS


def watch_host(ctx: Context, host_id: str) -> None:
    host = ctx.cluster.hosts.get(host_id)
    node = ctx.cluster.nodes.get(host.node_name) if host and host.claim_name else None
    condition = next((each for each in node.status.conditions if each.type in _NOTICES), None) if node else None
    if not (host and node and condition and condition.status == "True"):
        return
    ends_ms, removal = _ends_ms(condition, ctx.now_ms), ctx.nodeclaim.removals.get(host_id)
    if ends_ms is None and host.deleting:
        return
    if removal and (ends_ms is None or (removal.deadline_ms or ends_ms) < ends_ms):
        return
    size, zone = host.labels.get(names.INSTANCE_TYPE, ""), host.labels.get(names.ZONE, "")
    notice = Interruption(
        provider_id=node.spec.provider_id,
        action="drain",
        cause="spot_interrupted",
        event_reason="SpotInterrupted",
        message=condition.message,
        shortages=(Shortage(_AVOID_OFFERING_MS, size, zone, names.SPOT, reason="SpotInterrupted"),) if size else (),
        ends_ms=ends_ms,
    )
    observers.on_interruption(ctx, notice)
    interruptions.on_interruption(ctx, notice)


def _ends_ms(condition: Condition, now_ms: int) -> int | None:
    # AKS's own detector also raises the condition for advice to move, which has no deadline.
    if "Rebalance" in condition.message:
        return None
    with suppress(ValueError):
        if found := _NOT_BEFORE.search(condition.message):
            return round(parsedate_to_datetime(found[0]).timestamp() * 1000)
    return (parse_time(condition.last_transition_time) or now_ms) + _USUAL_NOTICE_MS
