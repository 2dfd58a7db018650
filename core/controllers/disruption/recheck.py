"""Before a source drains, the API server must show it as the watches do."""

from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.base.times import SECOND_MS
from headrace.core.controllers.shared.context import Context
from headrace.core.model.hosts import Host
from headrace.core.records.changes import NodeRead
from headrace.core.records.commands import ReadNode
from headrace.core.records.moves import ActiveMove
from headrace.core.state.keys import Reconciler

_RECHECK_VALID_MS = 10 * SECOND_MS
_READS_AT_ONCE = 16


def rechecked(ctx: Context, running: ActiveMove, hosts: list[Host]) -> list[Host]:
    """The hosts that the API server has just confirmed. Asks it about some of the others."""
    checked = [host for host in hosts if running.rechecked_ms.get(host.id, 0) + _RECHECK_VALID_MS >= ctx.now_ms]
    for host in [host for host in hosts if host not in checked][:_READS_AT_ONCE]:
        read = ReadNode(ref=ctx.cluster.nodes[host.node_name].ref)
        ctx.send(f"read/{host.node_name}", read, retry_ms=5 * SECOND_MS)
    return checked


def on_node_read(ctx: Context, read: NodeRead) -> None:
    """Where the API server and the watches disagree, the move waits for the watches, and then acts on what they say."""
    cluster, host = ctx.cluster, ctx.cluster.host_of(read.node)
    if host is None or not read.tainted or read.do_not_disrupt == "true":
        return
    known = {
        row.uid: cluster.classes[row.class_id].annotations.get(names.DO_NOT_DISRUPT, "")
        for row in cluster.pods_on(host)
    }
    for move_id, running in cluster.moves.items():
        if host.id in running.wave and read.pods.items() <= known.items():
            cluster.moves[move_id] = replace(running, rechecked_ms=running.rechecked_ms | {host.id: ctx.now_ms})
            ctx.enqueue(Reconciler.MOVES)
