"""Acts on the cloud's word that an instance is going away or has failed."""

from headrace.core.base.times import SECOND_MS
from headrace.core.controllers.provisioning import shortages
from headrace.core.controllers.shared.context import Context
from headrace.core.controllers.shared.destruction import remove_claim
from headrace.core.records.causes import Cause
from headrace.core.records.changes import Interruption

# For the cloud's clock, and for a deletion to reach the kubelet.
_MARGIN_MS = 10 * SECOND_MS


def on_interruption(ctx: Context, notice: Interruption) -> None:
    cluster = ctx.cluster
    shortages.record(ctx, notice.shortages)
    just_launched = (
        name for name, instance in ctx.nodeclaim.launched.items() if instance.provider_id == notice.provider_id
    )
    name = cluster.claim_by_provider_id.get(notice.provider_id) or next(just_launched, "")
    if name not in cluster.claims:
        return
    host, claim = cluster.hosts[name], cluster.claims[name]
    deadline_ms = ctx.now_ms if notice.action == "force" else notice.ends_ms - _MARGIN_MS if notice.ends_ms else None
    if host.deleting and deadline_ms is None:
        return
    message = notice.message or notice.cause.replace("_", " ")
    for item in filter(None, (claim, cluster.nodes.get(host.node_name))):
        ctx.event(item.ref, notice.event_reason, message, warning=notice.action != "warn")
        if notice.action != "warn":
            ctx.event(item.ref, "TerminatingOnInterruption", message, warning=True)
    if notice.action != "warn":
        remove_claim(ctx, host, Cause.NOTICE, notice.cause, message, deadline_ms=deadline_ms)
