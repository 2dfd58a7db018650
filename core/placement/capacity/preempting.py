"""Places pods that will displace a daemon. They get nodes of their own, planned as if that daemon did not exist."""

from collections.abc import Sequence

from headrace.core.model.pods import PodRow
from headrace.core.placement.capacity.booking import book, joined
from headrace.core.placement.placer import Placer, Request
from headrace.core.records.plans import Plan, PlannedNode


class PreemptingPlacer(Placer):
    def answer(self, pods: Sequence[PodRow], request: Request) -> Plan:
        in_the_way = self.daemons_in_the_way(pods) if request.launch else {}
        if not in_the_way:
            return super().answer(pods, request)
        view, plan, stand_ins = self._cluster.snapshot(), Plan(), dict[str, PlannedNode]()
        for daemons in (*sorted(set(in_the_way.values())), ()):
            rows = [row for row in pods if in_the_way.get(row.class_id, ()) == daemons]
            placer, shut = Placer(view.snapshot(), daemons), {*request.closed, *stand_ins}
            part = placer.answer(rows, request._replace(closed=shut, replan=False))
            plan = joined(plan, stand_ins, part)
            stand_ins |= book(view, part, rows)
        return plan

    def lower_bound(self, plan: Plan, pods: Sequence[PodRow]) -> float:
        """It covers only the pods that leave every daemon its room."""
        preempting = self.daemons_in_the_way(pods)
        keys = {row.key for row in pods if row.class_id in preempting}
        return super().lower_bound(Plan(nodes=tuple(node for node in plan.nodes if keys.isdisjoint(node.pods))), pods)
