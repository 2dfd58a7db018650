import json

import pytest

from testbed.manifests import NODE_CLASS, as_text, deployment, fixed_node, pool

pytestmark = pytest.mark.slow

SCRIPT = """
- {at: 10m, scale: {deployment: web, replicas: 4}}
- {at: 15m, interrupt: {count: 1}}
- {at: 20m, mark: done}
- {at: 9h, mark: never}
"""


@pytest.fixture
def simulate(run_headrace, tmp_path):
    def run(manifests, *arguments, **options):
        (tmp_path / "cluster.yaml").write_text(as_text(manifests))
        return run_headrace("simulate", "-f", "cluster.yaml", *arguments, **options)

    return run


def test_the_report_adds_up_and_a_run_can_be_repeated(simulate, tmp_path):
    (tmp_path / "script.yaml").write_text(SCRIPT)
    manifests = [NODE_CLASS, pool(types=["m5.large"]), deployment("web", 2)]
    arguments = ("--script", "script.yaml", "--until", "30m", "--boot-seconds", 30, "-o", "json")
    done = simulate(manifests, *arguments, "--data-dir", "log", env={"PYTHONHASHSEED": "1"})
    report = json.loads(done.stdout)

    # An m5.large holds one of these pods and costs $0.096 an hour: two run for 30 minutes, and two for 20.
    assert report["dollars"] == pytest.approx(0.096 * (2 * 30 + 2 * 20) / 60, rel=0.01)
    assert (report["finalHourlyCost"], report["nodes"], report["launches"]) == (0.384, 4, 4)
    assert (report["pendingPods"], report["evictions"]) == (0, 0)
    assert report["decisions"] >= 4
    assert 30 < report["pendingSeconds"]["p50"] <= report["pendingSeconds"]["p99"] < 35
    ends = [(phase["endSeconds"], phase["hourlyCost"], phase["launches"]) for phase in report["phases"]]
    assert ends == [(600, 0.192, 2), (900, 0.384, 2), (1200, 0.384, 0), (1800, 0.384, 0)]
    assert "[1].interrupt: at 15m, no spot node matches" in done.stderr
    assert "[3].mark: the run ends before this step" in done.stderr

    assert simulate(manifests, *arguments, env={"PYTHONHASHSEED": "2"}).stdout == done.stdout
    assert "already holds a log" in simulate(manifests, "--data-dir", "log", status=2).stderr


def test_a_dump_gives_its_demand_and_its_unmanaged_nodes(simulate):
    web, managed = deployment("web", 5), fixed_node("old")
    managed["metadata"]["labels"]["karpenter.sh/nodepool"] = "general"
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "controller": True}
    replica_set = web | {"kind": "ReplicaSet", "metadata": {"name": "web-1", "ownerReferences": [owner]}}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web-1-a", "ownerReferences": [owner | {"kind": "ReplicaSet", "name": "web-1"}]},
        "spec": web["spec"]["template"]["spec"] | {"nodeName": "old"},
    }
    manifests = [NODE_CLASS, pool(), web, replica_set, pod, managed, fixed_node("system")]
    done = simulate(manifests, "--until", "5m", "-o", "json")
    (phase,) = json.loads(done.stdout)["phases"]
    assert (phase["pods"], phase["pendingPods"], phase["nodes"], phase["launches"]) == (5, 0, 2, 1)
    assert "Pools start empty" in done.stderr


def test_pods_that_stay_pending_are_shown_with_the_reason(simulate):
    printed = simulate([NODE_CLASS, pool(), deployment("huge", 2, cpu="900")], "--until", "5m").stdout
    assert "900" in printed.partition("Pods still pending")[2]
    assert "2 pending pods" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--example burst"),
        (("--example", "brust"), "Did you mean burst"),
        (("--example", "burst", "--until", "2 days"), "--until"),
        (("--example", "burst", "--start", "noon"), "--start"),
        (("--example", "burst", "--script", "missing.yaml"), "missing.yaml"),
    ],
)
def test_bad_arguments_exit_with_status_2(run_headrace, arguments, message):
    done = run_headrace("simulate", *arguments, status=2)
    assert message in done.stderr
    assert done.stdout == ""
