"""Places pods that will displace a daemon. They get nodes of their own, planned as if that daemon did not exist."""

from collections.abc import Collection, Sequence

from headrace.core.model.pods import PodRow
from headrace.core.placement.capacity.booking import book, joined
from headrace.core.placement.placer import DEFAULT_EFFORT, Placer
from headrace.core.records.plans import Plan, PlannedNode


class PreemptingPlacer(Placer):
    def place(
        self,
        pods: Sequence[PodRow],
        *,
        leaving: Collection[str] = (),
        closed: Collection[str] = (),
        launch: bool = True,
        effort: int = DEFAULT_EFFORT,
        replan: bool = True,
    ) -> Plan:
        in_the_way = self.daemons_in_the_way(pods) if launch else {}
        if not in_the_way:
            return super().place(pods, leaving=leaving, closed=closed, launch=launch, effort=effort, replan=replan)
        view, plan, stand_ins = self._cluster.snapshot(), Plan(), dict[str, PlannedNode]()
        for daemons in (*sorted(set(in_the_way.values())), ()):
            rows = [row for row in pods if in_the_way.get(row.class_id, ()) == daemons]
            placer, shut = Placer(view.snapshot(), daemons), {*closed, *stand_ins}
            part = placer.place(rows, leaving=leaving, closed=shut, launch=launch, effort=effort, replan=False)
            plan = joined(plan, stand_ins, part)
            stand_ins |= book(view, part, rows)
        return plan

    def lower_bound(self, plan: Plan, pods: Sequence[PodRow]) -> float:
        """It covers only the pods that leave every daemon its room."""
        preempting = self.daemons_in_the_way(pods)
        keys = {row.key for row in pods if row.class_id in preempting}
        return super().lower_bound(Plan(nodes=tuple(node for node in plan.nodes if keys.isdisjoint(node.pods))), pods)
