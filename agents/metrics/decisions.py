"""Counts what the planners proposed and the fold decided."""

from headrace.agents.metrics import instruments as metrics
from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.base.times import parse_duration
from headrace.core.records.changes import Proposal
from headrace.core.records.decisions import Decision
from headrace.core.records.details import Details, MoveDetails, RemovalDetails
from headrace.core.records.moves import DisruptionProposal
from headrace.core.records.plans import Plan
from headrace.core.state.cluster import Cluster

PLACER = "provisioner"
_NOT_DISRUPTIONS = ("deleted", "creation_failed")


def snake_case(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name).lstrip("_")


def count_proposal(proposal: Proposal, seconds: float) -> None:
    if proposal.plan and proposal.request.planner == "placer":
        metrics.PLAN_SECONDS.labels(PLACER).observe(seconds)
        _count_plan(proposal.plan)
    elif proposal.review and proposal.request.planner == "consolidator":
        # One pass weighs every reason at once.
        metrics.REVIEW_SECONDS.labels("", "").observe(seconds)
        _count_scores(proposal.review)


def _count_plan(plan: Plan) -> None:
    metrics.IGNORED_PODS.set(sum(len(unplaced.pods) for unplaced in plan.unplaced if unplaced.quiet))
    if plan.lower_bound and plan.lower_bound > 0:
        metrics.PLAN_GAP.set(plan.hourly_cost / plan.lower_bound - 1)
        metrics.PLANNED_COST.inc(plan.hourly_cost)
        metrics.PLANNED_BOUND.inc(plan.lower_bound)


def _count_scores(review: DisruptionProposal) -> None:
    approved = [pair for move in review.moves for pair in move.scores.items()]
    for verdict, scores in (("approved", approved), ("rejected", review.refused_scores)):
        for pool, score in scores:
            metrics.SCORES.labels(verdict, pool, "Balanced").observe(score)
            metrics.SCORED_MOVES.labels(verdict, pool, "Balanced").inc()


class DecisionCounter:
    def __init__(self) -> None:
        self._moves: dict[str, Decision] = {}

    def count(self, decisions: list[Decision], cluster: Cluster) -> None:
        for decision in decisions:
            metrics.DECISIONS.labels(decision.type, decision.reason).inc()
            self._count_one(decision, cluster)
        # Only a move that ran to its end has saved anything.
        for move_id in self._moves.keys() - cluster.moves.keys():
            if (move := self._moves.pop(move_id)).reason != "drifted":
                metrics.SAVINGS.inc(max(0, move.details_as(MoveDetails).hourly_savings))

    def _count_one(self, decision: Decision, cluster: Cluster) -> None:
        claim = cluster.claims.get(decision.nodes[0]) if decision.nodes else None
        match decision.type:
            case "launch" if claim:
                relaxed = claim.metadata.annotations.get(names.MIN_VALUES_RELAXED, "false")
                metrics.CLAIMS_CREATED.labels(decision.reason, decision.pools[0], relaxed).inc()
            case "remove" if claim and decision.reason not in _NOT_DISRUPTIONS:
                _count_removal(decision, claim)
            case "disrupt":
                self._moves[decision.id] = decision
                metrics.MOVES.labels(*_move_labels(decision)).inc()
                for pool in decision.pools:
                    metrics.MOVES_BY_POOL.labels(*_move_labels(decision), pool).inc()
            case "rollback" if move := self._moves.pop(decision.details_as(Details).move, None):
                metrics.MOVES_UNDONE.labels(*_move_labels(move)).inc()
            case "cancel":
                hosts = sum(name in cluster.claims for name in decision.nodes)
                metrics.MOVES_CANCELLED.labels("multi" if hosts > 1 else "single").inc()


def _move_labels(move: Decision) -> tuple[str, str, str]:
    details = move.details_as(MoveDetails)
    size = "multi" if len(details.sources) > 1 else "single"
    consolidation_type = {"empty": "empty", "underutilized": size}.get(move.reason, "")
    return "replace" if details.replacements else "delete", move.reason, consolidation_type


def _count_removal(decision: Decision, claim: NodeClaim) -> None:
    pool, capacity_type = (claim.metadata.labels.get(key, "") for key in (names.NODE_POOL, names.CAPACITY_TYPE))
    grace_ms, details = parse_duration(claim.spec.termination_grace_period), decision.details_as(RemovalDetails)
    mode = "graceful" if grace_ms is None else "eventual" if grace_ms else "forceful"
    labels = decision.reason, pool, capacity_type, snake_case(details.consolidation_policy), mode
    metrics.CLAIMS_DISRUPTED.labels(*labels).inc()
    metrics.PODS_DISRUPTED.labels(*labels).inc(len(decision.pods))
    if decision.reason == "unhealthy":
        metrics.CLAIMS_REPAIRED.labels(snake_case(details.condition), pool, capacity_type, details.image_id).inc()
