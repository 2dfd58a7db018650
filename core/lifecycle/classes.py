"""Has the provider resolve each node class, and inspect the claims that were launched from it."""

from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.meta import ApiObject, is_true
from headrace.core.api.node_class import NodeClass
from headrace.core.changes import ClassResolved, CommandFailed, Inspected
from headrace.core.commands import Edit, Inspect, ResolveClass
from headrace.core.instances import Inspection
from headrace.core.lifecycle import batching
from headrace.core.memory import ClassProgress
from headrace.core.step import Step
from headrace.core.times import MINUTE_MS, SECOND_MS

_RESOLVE_PATIENCE_MS = 2 * MINUTE_MS
_INSPECT_EVERY_MS = 5 * MINUTE_MS
_INSPECT_SOON_MS = 5 * SECOND_MS
_CLAIMS_PER_INSPECTION = 100
_DELETION_POLL_MS = 10 * SECOND_MS


def on_object(step: Step, old: ApiObject | None, new: ApiObject | None) -> None:
    cluster, item = step.cluster, new or old
    if not isinstance(item, NodeClass) or item.class_kind not in cluster.settings.class_kinds:
        return
    step.touch("class", item.key)
    progress = step.memory.classes.setdefault(item.key, ClassProgress(item.metadata.generation))
    if new is None or item.metadata.generation != progress.generation:
        progress.generation, progress.edited_ms, progress.resolve_due_ms = item.metadata.generation, step.now_ms, 0
        step.forget(f"resolve/{item.key}")
        learned = cluster.learned_allocatable
        cluster.learned_allocatable = {key: size for key, size in learned.items() if not key.startswith(f"{item.key}/")}
        inspect_soon(step, item.key)


def inspect_soon(step: Step, class_key: str) -> None:
    if progress := step.memory.classes.get(class_key):
        progress.inspect_due_ms = min(progress.inspect_due_ms, step.now_ms + _INSPECT_SOON_MS)
        step.touch("class", class_key)


def inspect_newcomer(step: Step, claim: NodeClaim) -> None:
    """Its instance is yet to be tagged. The class's other claims, which may be thousands, wait for their turn."""
    if progress := step.memory.classes.get(claim.spec.node_class_ref.key):
        if not progress.newcomers:
            progress.newcomers_due_ms = step.now_ms + _INSPECT_SOON_MS
            step.touch("class", claim.spec.node_class_ref.key)
        progress.newcomers.add(claim.name)


def reconcile(step: Step, key: str) -> None:
    cluster = step.cluster
    node_class, progress = cluster.of(NodeClass).get(key), step.memory.classes.get(key)
    if node_class is None or progress is None:
        step.memory.classes.pop(key, None)
        if key in cluster.catalogs:
            cluster.set_catalog(key, None)
        return
    users = [claim for _, claim in sorted(cluster.claims.items()) if claim.spec.node_class_ref.key == key]
    if step.reached(progress.resolve_due_ms):
        in_use = node_class.deleting and bool(users)
        resolve = ResolveClass(ref=node_class.ref, catalog_digest=progress.catalog_digest, in_use=in_use)
        step.send(f"resolve/{key}", resolve, retry_ms=_RESOLVE_PATIENCE_MS)
        if in_use:
            message = f"Waiting for {len(users)} NodeClaims to terminate, such as {users[0].name}"
            step.event(node_class.ref, "WaitingOnNodeClaimTermination", message, mute_ms=10 * MINUTE_MS)
    elif progress.answered and step.reached(progress.inspect_due_ms):
        progress.inspect_due_ms = step.now_ms + _INSPECT_EVERY_MS
        step.wake(progress.inspect_due_ms)
        progress.newcomers.clear()
        _inspect(step, node_class, users)
    if progress.newcomers and step.reached(progress.newcomers_due_ms):
        _inspect(step, node_class, [claim for claim in users if claim.name in progress.newcomers])
        progress.newcomers.clear()


def _inspect(step: Step, node_class: NodeClass, claims: list[NodeClaim]) -> None:
    launched = [claim for claim in claims if is_true(claim.status.conditions, "Launched") and not claim.deleting]
    for start in range(0, len(launched), _CLAIMS_PER_INSPECTION):
        inspect = Inspect(ref=node_class.ref, claims=tuple(launched[start : start + _CLAIMS_PER_INSPECTION]))
        step.emit(f"inspect/{node_class.key}/{start}", inspect, valid_ms=_INSPECT_EVERY_MS)


def on_command_failed(step: Step, failed: CommandFailed) -> None:
    if failed.key.startswith("resolve/") and (progress := step.memory.classes.get(failed.key.removeprefix("resolve/"))):
        progress.answered = True
        step.touch("placer")


def on_class_resolved(step: Step, resolved: ClassResolved) -> None:
    key = resolved.class_key
    node_class, progress = step.cluster.of(NodeClass).get(key), step.memory.classes.get(key)
    if node_class is None or progress is None:
        return
    step.touch("class", key)
    step.touch("placer")
    progress.answered = True
    if resolved.generation >= progress.generation:
        step.forget(f"resolve/{key}")
        progress.resolve_due_ms = step.now_ms + (
            _DELETION_POLL_MS if node_class.deleting else resolved.refresh_after_ms
        )
    if resolved.catalog:
        progress.catalog_digest = resolved.catalog_digest
        step.cluster.set_catalog(key, resolved.catalog)
        step.dirty.setdefault("host", set()).update(step.cluster.hosts)
        batching.unpark(step)
    if resolved.status_changed:
        inspect_soon(step, key)


def on_inspected(step: Step, inspected: Inspected) -> None:
    for inspection in inspected.inspections:
        if inspection.claim in step.cluster.claims:
            _apply(step, inspection)


def _apply(step: Step, inspection: Inspection) -> None:
    cluster, claim = step.cluster, step.cluster.claims[inspection.claim]
    if inspection.drift != cluster.provider_drift.pop(claim.name, ""):
        step.touch("host", claim.name)
    if inspection.drift:
        cluster.provider_drift[claim.name] = inspection.drift
    node = cluster.nodes.get(cluster.hosts[claim.name].node_name)
    for item, annotations in ((claim, inspection.annotations), (node, {})):
        if item is None:
            continue
        labels = {key: value for key, value in inspection.labels.items() if item.metadata.labels.get(key) != value}
        if labels or not annotations.items() <= item.metadata.annotations.items():
            step.emit(
                f"inspected/{item.kind_name}/{item.name}",
                Edit(ref=item.ref, labels=labels, annotations={**annotations}),
            )
