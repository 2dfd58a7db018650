"""A surged pod has no owner, so Headrace must end it or hand it back."""

import pytest

from headrace.core.api import labels as names
from headrace.providers.simulated.cluster.objects import key_of, labels_of
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, disruption_budget
from tests.core.controllers.looking import settle
from tests.core.disruption.watching import (
    annotate,
    annotated,
    budgeted,
    is_clean,
    node_names,
    of_type,
    relabel_template,
)


def web(release="1"):
    labels = {"release": release, "simulated.headrace.dev/start-after": "30s"}
    return annotated(deployment("web", 1, labels=labels), surge="true")


def surged(sim):
    return [pod for pod in sim.world.pods if names.SURGED in pod["metadata"]["labels"]]


@pytest.mark.parametrize(
    "change",
    [
        lambda sim: sim.world.store.delete("Deployment", "default/web"),
        lambda sim: sim.step("scale: {deployment: web, replicas: 0}"),
        lambda sim: sim.apply(web(release="2")),
    ],
)
def test_a_surge_ends_when_its_deployment_changes(tmp_path, change):
    with simulation(tmp_path, NODE_CLASS, budgeted(), web()) as sim:
        settle(sim)
        sim.run_for("1m")
        before = node_names(sim)
        relabel_template(sim, "2")
        sim.run_until(lambda: surged(sim), within="5m")
        change(sim)
        sim.run_for("3m")
        assert not (surged(sim) or before & node_names(sim) or of_type(sim, "rollback"))
        assert is_clean(sim)


def test_the_pod_is_evicted_only_once_its_successor_is_ready(tmp_path):
    with simulation(tmp_path, NODE_CLASS, budgeted(), web(), disruption_budget("web", minAvailable=1)) as sim:
        sim.run_for("2m")
        relabel_template(sim, "2")
        sim.run_until(lambda: surged(sim), within="5m")
        sim.run_for("25s")
        assert len(sim.world.pods) == 2 and not of_type(sim, "remove")
        sim.run_for("1m")
        assert len(sim.world.pods) == len(sim.api.evictions) == 1 and is_clean(sim)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_an_undone_surge_leaves_no_pod_without_an_owner(tmp_path, is_deleted):
    with simulation(tmp_path, NODE_CLASS, budgeted(), web(), disruption_budget("web", minAvailable=1)) as sim:
        sim.run_for("2m")
        relabel_template(sim, "2")
        sim.run_until(lambda: surged(sim), within="5m")
        (original,) = surged(sim)

        def delete_as_the_label_returns(old, new):
            if is_deleted and old and new and names.TEMPLATE_HASH in labels_of(new).keys() - labels_of(old).keys():
                sim.world.store.delete("Deployment", "default/web")

        sim.world.store.listeners["Pod"].append(delete_as_the_label_returns)
        annotate(sim, "NodePool", "general", "headrace.dev/paused", "audit")
        sim.run_for("1m")
        assert list(map(key_of, sim.world.pods)) == ([] if is_deleted else [key_of(original)])
        assert not surged(sim)
