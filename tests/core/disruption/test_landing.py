"""A pod that may preempt is moved only when no pod in kube-scheduler's queue can take its room first."""

import pytest

from headrace.core.guard.landing import Landing
from tests.core.disruption.fleets import fleet, host, running
from tests.core.placement.builders import pods


def cluster_with(*others):
    urgent, filler = running("urgent", "source", cpu="2", priority=1000), running("filler", "source", cpu="2")
    cluster = fleet(host("source"), host("open"), host("closed", ready=False), urgent, filler, *others)
    cluster.mark("source", leaving=True)
    return cluster


def why_preempting(cluster, binding):
    [urgent] = [row for row in cluster.bound.rows() if "urgent" in row.key]
    return Landing(cluster, (), binding).why_preempting(urgent)


def test_a_pod_takes_room_anywhere_until_its_binding_is_confirmed():
    cluster = cluster_with(running("plain", "closed", cpu="3"))
    [key] = cluster.bound.load("closed").pods
    assert why_preempting(cluster, {}) is None
    assert "might preempt" in why_preempting(cluster, {key: "closed"})


@pytest.mark.parametrize(("cpu", "is_rival"), [("3", True), ("1", False), ("8", False)])
def test_a_pod_that_waits_for_a_new_node_takes_open_room_that_fits_it(cpu, is_rival):
    cluster = cluster_with(pods("plain", 1, cpu))
    [row] = cluster.pending.values()
    cluster.reserved.add("booting", row, cluster.classes[row.class_id])
    assert bool(why_preempting(cluster, {})) == is_rival
