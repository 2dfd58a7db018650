"""Books an admitted move: its decision, its replacements and the room for its pods."""

from msgspec.structs import replace

from headrace.core.base.words import count, saving
from headrace.core.controllers.disruption import waves
from headrace.core.controllers.disruption.reporting import announce, names_of
from headrace.core.controllers.provisioning import reservations
from headrace.core.controllers.provisioning.claims import launch_node
from headrace.core.controllers.shared.context import Context
from headrace.core.model.pods import PodRow
from headrace.core.records.details import MoveDetails, PricedType
from headrace.core.records.moves import ActiveMove, Move
from headrace.core.records.plans import Plan
from headrace.core.state.keys import Reconciler


def start(ctx: Context, move: Move, rows: dict[str, PodRow]) -> None:
    cluster, plan = ctx.cluster, move.plan
    hosts = [cluster.hosts[host_id] for host_id in move.sources]
    added, removed = ", ".join(node.instance_type for node in plan.nodes), ", ".join(host.name for host in hosts[:20])
    action = f"replace {removed} with {added}" if added else f"remove {removed}"
    decision = ctx.decide(
        "disrupt",
        move.reason.lower(),
        f"{action}: {move.why}, {count(len(rows), 'pod')} to move, {saving(move.hourly_saving)}",
        pools=[host.pool for host in hosts],
        nodes=names_of(hosts),
        pods=sorted(rows),
        details=MoveDetails(
            cause=move.cause,
            sources=[host.name for host in hosts],
            replacements=[PricedType(node.instance_type, node.price) for node in plan.nodes],
            destinations=[cluster.hosts[host_id].name for host_id in sorted(plan.existing)],
            steered=move.steered,
            hourly_savings=move.hourly_saving,
            evictions=len(rows),
            balanced_scores=move.scores,
        ),
    )
    for host in hosts:
        cluster.mark(host.id, leaving=True)
        cluster.blocked.pop(host.id, None)
    for host_id, keys in sorted(plan.existing.items()):
        reservations.reserve(ctx, host_id, [rows[key] for key in keys if key in rows])
    claims = tuple(
        launch_node(ctx, node, [rows[key] for key in node.pods if key in rows], move.reason.lower(), move=decision.id)
        for node in plan.nodes
    )
    for pool_name, score in move.scores.items():
        message = f"The move scores {score:.2f} under the Balanced policy"
        if len(hosts) == 1:
            announce(ctx, hosts[0], "ConsolidationApproved", message, decision=decision.id)
        else:
            ctx.event(cluster.pools[pool_name].ref, "ConsolidationApproved", message, decision=decision.id)
    nodes = tuple(replace(node, pods=(), alternatives=(), requirements=()) for node in plan.nodes)
    kept = replace(move, plan=Plan(nodes=nodes, existing=dict.fromkeys(plan.existing, ())))
    running = ActiveMove(
        id=decision.id, move=kept, replacements=claims, waiting=move.sources, deadline_ms=waves.deadline_ms(ctx)
    )
    cluster.moves[running.id] = waves.next_wave(ctx, running)
    ctx.enqueue_each(Reconciler.HOST, cluster.moves[running.id].avoided)
    ctx.enqueue(Reconciler.MOVES)
