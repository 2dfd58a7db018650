"""One record's work: the state, and the ways in which handlers and reconcilers act on it.

Reconcilers are level-triggered. Each looks at the state as it is and sends what is missing; `send` drops a repeat
until it is time to retry. So a lost command, a lost answer and a restart all heal in the same way.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.core.api.meta import ObjectRef
from headrace.core.base.times import MINUTE_MS, SECOND_MS
from headrace.core.records.changes import CommandFailed, PlannerName, PlanRequest
from headrace.core.records.commands import Command, EmitEvent, Order
from headrace.core.records.decisions import Decision, hash_of
from headrace.core.records.rollup import Rollup
from headrace.core.state.controllers import Sent, Subject
from headrace.core.state.state import State

RETRY_MS = 30 * SECOND_MS
# A request whose answer was lost must not silence its planner for good.
PLANNER_PATIENCE_MS = 5 * MINUTE_MS
_LISTED_PODS_LIMIT = 1000
_STALE_MS = 10 * SECOND_MS

_canonical = msgspec.msgpack.Encoder(order="deterministic").encode


@dataclass
class Outputs:
    orders: list[Order] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    requests: list[PlanRequest] = field(default_factory=list)
    rollups: list[Rollup] = field(default_factory=list)
    # Errors that were confined to one change or subject, for the log.
    faults: list[str] = field(default_factory=list)


class Context:
    def __init__(self, state: State) -> None:
        self.state, self.cluster, self.memory = state, state.cluster, state.memory
        self.now_ms = state.cluster.now_ms
        self.outputs = Outputs()
        # Names by kind of subject.
        self.dirty: dict[str, set[str]] = {}
        # What is being reconciled.
        self.subject: Subject = ""

    def enqueue(self, kind: str, name: str = "") -> None:
        """Have a subject reconciled before this record is done."""
        self.dirty.setdefault(kind, set()).add(name)

    def enqueue_subject(self, subject: Subject) -> None:
        kind, _, name = subject.partition(":")
        self.enqueue(kind, name)

    def requeue_at(self, at_ms: int, subject: Subject = "") -> None:
        """Reconcile a subject, by default the current one, no later than then. Each reconciliation must ask anew."""
        # A handler has no subject.
        if subject := subject or self.subject:
            self.state.requeue_at(subject, max(at_ms, self.now_ms + 1))

    def due_or_requeue(self, at_ms: int) -> bool:
        """Whether that time has come. If not, the current subject is woken when it does."""
        if self.now_ms < at_ms:
            self.requeue_at(at_ms)
        return self.now_ms >= at_ms

    def emit(self, key: str, command: Command, *, valid_ms: int = RETRY_MS) -> None:
        """Send a command unconditionally."""
        self.outputs.orders.append(Order(key, self.memory.position.epoch, self.now_ms + valid_ms, command))

    def send(self, key: str, command: Command, *, retry_ms: int = RETRY_MS) -> bool:
        """Send a command, unless the same went out under this key and its retry is not due. Returns whether it did."""
        digest = hashlib.blake2b(_canonical(command), digest_size=8).digest()
        last = self.memory.sent.get(key)
        repeated = last is not None and last.digest == digest
        if last and repeated and not self.due_or_requeue(last.retry_at_ms):
            return False
        self.memory.sent[key] = Sent(self.subject, digest, self.now_ms + retry_ms)
        if last and repeated:
            self.memory.sent[key] = replace(last, retry_at_ms=self.now_ms + retry_ms)
        self.emit(key, command, valid_ms=max(retry_ms, RETRY_MS))
        self.requeue_at(self.now_ms + retry_ms)
        return True

    def forget(self, key: str) -> None:
        """The command under this key has had its effect, so the same one may be sent again."""
        self.memory.sent.pop(key, None)

    def failure_of(self, key: str) -> str:
        sent = self.memory.sent.get(key)
        return sent.message if sent else ""

    def event(
        self,
        ref: ObjectRef,
        reason: str,
        message: str,
        *,
        warning: bool = False,
        decision: str = "",
        mute_ms: int = 2 * MINUTE_MS,
    ) -> None:
        key = f"event/{ref.kind}/{ref.key}/{ref.uid}/{reason}"
        if self.memory.events_muted_until_ms.get(key, 0) <= self.now_ms:
            if mute_ms:
                self.memory.events_muted_until_ms[key] = self.now_ms + mute_ms
            self.emit(key, EmitEvent(ref=ref, reason=reason, message=message, warning=warning, decision=decision))

    def decide(
        self,
        decision_type: str,
        reason: str,
        summary: str,
        *,
        pools: Iterable[str] = (),
        nodes: Iterable[str] = (),
        pods: Iterable[str] = (),
        details: dict[str, Any] | None = None,
    ) -> Decision:
        memory, keys, facts = self.memory, tuple(pods), dict(details or {})
        if len(keys) > _LISTED_PODS_LIMIT:
            facts["podCount"] = len(keys)
        decision = Decision(
            number=memory.decision_number + 1,
            position=memory.position,
            at_ms=self.now_ms,
            type=decision_type,
            reason=reason,
            summary=summary,
            pools=tuple(sorted(set(filter(None, pools)))),
            nodes=tuple(dict.fromkeys(filter(None, nodes))),
            pods=keys[:_LISTED_PODS_LIMIT],
            # Through JSON, so that a reader's copy hashes alike.
            details=msgspec.json.decode(msgspec.json.encode(facts, order="sorted")),
            previous_hash=memory.decision_hash,
        )
        decision = replace(decision, hash=hash_of(decision))
        memory.decision_number, memory.decision_hash = decision.number, decision.hash
        self.outputs.decisions.append(decision)
        return decision

    def is_planning(self, planner: PlannerName) -> bool:
        return planner in self.memory.planning and not self.due_or_requeue(
            self.memory.planning_since_ms[planner] + PLANNER_PATIENCE_MS
        )

    def request_plan(self, planner: PlannerName) -> None:
        request = PlanRequest(planner, self.memory.position)
        self.memory.planning[planner], self.memory.planning_since_ms[planner] = request, self.now_ms
        self.outputs.requests.append(request)
        self.requeue_at(self.now_ms + PLANNER_PATIENCE_MS)

    def unique_text(self) -> str:
        """Text that no other call, in any cluster or epoch, returns; and that a replay returns again."""
        self.memory.serial += 1
        return f"{self.memory.cluster_uid}/{self.cluster.settings.seed}/{self.memory.position}/{self.memory.serial}"

    def is_stale(self, tolerance_ms: int) -> bool:
        """Whether the journal or a watch lags by more than this."""
        since = self.memory.stale_since_ms.values()
        return self.memory.lag_ms > tolerance_ms or any(self.now_ms - at_ms > tolerance_ms for at_ms in since)


def backoff_ms(failures: int, first_ms: int = SECOND_MS, longest_ms: int = MINUTE_MS) -> int:
    return min(longest_ms, first_ms << min(failures - 1, 20))


def on_command_failed(ctx: Context, failed: CommandFailed) -> None:
    if sent := ctx.memory.sent.get(failed.key):
        sent.failures, sent.status, sent.message = sent.failures + 1, failed.status, failed.message[:300]
        evicting = failed.key.startswith("evict/")
        wait_ms = backoff_ms(sent.failures, 100, 10 * SECOND_MS) if evicting else backoff_ms(sent.failures)
        sent.retry_at_ms = ctx.now_ms + wait_ms
        ctx.enqueue_subject(sent.subject)


def is_stale(ctx: Context) -> bool:
    """Nothing is disrupted on an old view of the cluster. The current subject is woken to look again."""
    if stale := ctx.is_stale(_STALE_MS):
        ctx.requeue_at(ctx.now_ms + SECOND_MS)
    return stale
