import json
import sys
from types import SimpleNamespace

import pytest

from headrace.cli.main import main
from headrace.core.base.times import parse_time
from headrace.core.guard.policy import PAUSED
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool

MARKUP = "</script><img src=x onerror=alert(1)>[red]\x1b[2J"
FORMULA = "=SUM(A1);@B2"


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Forty minutes across a month's end, with two pools, two namespaces, a scale-down, a crash and hostile text."""
    folder = tmp_path_factory.mktemp("recorded")
    batch = deployment("batch", 3, labels={"team": "data"}, pod={"nodeSelector": {"karpenter.sh/nodepool": "jobs"}})
    batch["metadata"]["namespace"] = "data"
    web = deployment("web", 12, pod={"nodeSelector": {"karpenter.sh/nodepool": "general"}})
    manifests = NODE_CLASS, pool(), pool("jobs"), web, batch, deployment("huge", 1, cpu="900")
    with simulation(folder, *manifests, start_ms=parse_time("2026-01-31T23:40:00Z")) as sim:
        sim.run_for("10m")
        sim.step("scale: {deployment: web, replicas: 2}")
        sim.run_for("11m")
        sim.restart(crash=True, down_for="1m")
        store = sim.world.store
        store.patch("NodePool", "jobs", {"metadata": {"annotations": {PAUSED: MARKUP}}})
        key = next(key for key in store.objects["Pod"] if key.startswith("data/"))
        store.patch("Pod", key, {"metadata": {"labels": {"team": FORMULA}}})
        sim.run_for("18m")
        end_ms, machines = sim.state.cluster.now_ms, sim.world.cloud.ledger.records
        hours = [((each.ends_ms or end_ms) - each.instance.launched_ms) / 3_600_000 for each in machines]
        return SimpleNamespace(
            folder=folder / "log",
            flags=("--data-dir", folder / "log"),
            decisions=sim.decisions,
            dollars=sum(each.instance.price * time for each, time in zip(machines, hours, strict=True)),
            hourly_cost=sim.world.hourly_cost(),
            markup=MARKUP,
        )


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs a command in this process, which is much quicker than `run_headrace`."""

    def run(*arguments, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["headrace", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capfd.readouterr()
        assert stopped.value.code == status, out + err
        return SimpleNamespace(out=out, err=err, events=lambda: [json.loads(line) for line in out.splitlines()])

    return run
