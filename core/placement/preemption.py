"""Which daemons a pod may count on displacing. A plan that loses a node its log agent is a last resort."""

from collections.abc import Sequence

import numpy as np

from headrace.core.placement.daemons import Daemon
from headrace.core.placement.market import Market
from headrace.core.placement.packing.problem import Floats, Mask
from headrace.core.pods import PodClass


def may_preempt(pod_class: PodClass, daemon: Daemon) -> bool:
    return pod_class.spec.preemption_policy != "Never" and daemon.pod_class.spec.priority < pod_class.spec.priority


def in_the_way(market: Market, resources: Sequence[str], pod_class: PodClass, offers: Mask) -> frozenset[str]:
    """Placeholders for its devices, and the lowest others without which one of the offers holds it, if none does."""

    def amounts(each: PodClass) -> Floats:
        return np.array([each.requests.get(name, 0) for name in resources], dtype=np.float64)[:, None]

    def fits_without(gone: list[tuple[Daemon, Mask]]) -> bool:
        room = market.room[:, offers] + sum(amounts(daemon.pod_class) * runs[offers] for daemon, runs in gone)
        return bool((room >= amounts(pod_class)).all(axis=0).any())

    lower = [(daemon, runs) for daemon, runs in market.daemons if may_preempt(pod_class, daemon) and runs[offers].any()]
    devices = {name for name in pod_class.requests if "/" in name}
    gone = [
        each for each in lower if each[0].pod_class.spec.priority < 0 and devices & each[0].pod_class.requests.keys()
    ]
    if not fits_without(gone):
        if not fits_without(lower):
            return frozenset()
        # As kube-scheduler does: take all away, and put back those that fit, the most important first.
        needed, gone = {daemon.key for daemon, _ in gone}, lower
        for daemon, _ in sorted(lower, key=lambda each: -each[0].pod_class.spec.priority):
            if daemon.key not in needed and fits_without(rest := [each for each in gone if each[0] is not daemon]):
                gone = rest
    return frozenset(daemon.key for daemon, _ in gone)
