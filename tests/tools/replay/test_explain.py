"""`headrace explain`, as someone on call would read it."""

import asyncio

import pytest

from headrace.core.base.errors import InputError
from headrace.core.state.cluster import Cluster
from headrace.streams.log.embedded import EmbeddedLog
from headrace.tools.explain.pseudonyms import Pseudonyms
from testbed.driver import simulation
from testbed.manifests import NODE_CLASS, deployment, pool, workload
from tests.tools.replay.recording import TAINTED, call, call_json


def facts(*arguments):
    answer, joined = call_json("explain", *arguments), {}
    for fact in answer["facts"]:
        joined[fact["label"]] = f"{joined.get(fact['label'], '')}{fact['text']}\n"
    return joined | {"": answer["headline"]}


def pod_of(sim, app):
    return next(pod for pod in sim.objects("Pod") if pod["metadata"]["labels"].get("app") == app)


def name_of(sim, app):
    return pod_of(sim, app)["metadata"]["name"]


def first(sim, decision_type, reason=None):
    return next(each for each in sim.decisions if each.type == decision_type and reason in (None, each.reason))


def test_a_pod_that_is_too_large_is_told_the_largest_request_that_fits(recorded, log):
    said = facts("pod", name_of(recorded, "giant"), *log)
    assert "needs 900 CPU" in said["Why"]
    assert said["Smallest change"].startswith(
        "lower its CPU request from 900 to 7.9: it would go to a new on-demand m5.2x"
    )


ZONE = "topology.kubernetes.io/zone"


@pytest.mark.parametrize(
    ("pools", "pod", "expected"),
    [
        ([pool(limits={"cpu": 1})], {}, "raise limits.cpu of NodePool general from 1 to 2: "),
        ([pool(node=TAINTED)], {}, "tolerate acme.example/team=payments:NoSchedule: "),
        ([pool()], {"nodeSelector": {ZONE: "mars-1a"}}, f"remove {ZONE}=mars-1a from its nodeSelector: "),
        (
            [pool()],
            {"nodeSelector": {"karpenter.sh/capacity-type": "spot"}},
            "allow karpenter.sh/capacity-type=spot in",
        ),
        (
            [pool(limits={"cpu": 1}, node=TAINTED)],
            {},
            "from 1 to 2, and tolerate acme.example/team=payments:NoSchedule: ",
        ),
        ([], {}, "none to its requests"),
    ],
)
def test_the_smallest_change_is_named(tmp_path, pools, pod, expected):
    with simulation(tmp_path, NODE_CLASS, *pools, deployment("app", 1, pod=pod)) as sim:
        sim.run_for("1m")
        # Beside the running controller.
        assert expected in facts("pod", name_of(sim, "app"), "--data-dir", sim.options.data_dir)["Smallest change"]


def test_a_gate_and_a_lack_of_capacity_are_told_apart(tmp_path):
    gated = deployment("gated", 1, pod={"schedulingGates": [{"name": "example.com/quota"}]})
    with simulation(tmp_path, NODE_CLASS, pool(types=["m5.large"]), gated) as sim:
        sim.step("exhaust: {instanceType: m5.large}")
        sim.apply(deployment("app", 1))
        sim.run_for("1m")
    log = "--data-dir", sim.options.data_dir
    assert "scheduling gate example.com/quota" in facts("pod", name_of(sim, "gated"), *log)["Why"]
    changes = facts("pod", name_of(sim, "app"), *log)["Smallest change"]
    assert "wait for the cloud to have capacity" in changes and "allow node.kubernetes.io/instance-type=" in changes


def test_one_pod_now_and_while_its_node_booted(recorded, log):
    pod = pod_of(recorded, "ledger")
    name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
    now, then = facts("pod", f"default/{name}", *log), facts("pod", name, "-n", "default", "--at", "+15s", *log)
    assert now[""] == f"Pod default/{name} runs on {node}"
    assert "m5.large" in now["Why there"] and "PodDisruptionBudget default/ledger" in now["Protected by"]
    assert "has waited" in then[""] and "$0.0960/h" in then["Has room on"] and "boot" in then["Waits for"]


def test_a_node_names_its_pods_its_price_and_the_budget_that_keeps_it(recorded, log):
    pod = pod_of(recorded, "ledger")
    said = facts("node", pod["spec"]["nodeName"], *log)
    assert pod["metadata"]["name"] in said["Why it exists"]
    assert "m5.large" in said["Why this type"] and "$0.0960/h" in said["Why this type"]
    assert "PodDisruptionBudget default/ledger allows no disruption" in said["Why it stays"]


def test_the_runners_up_have_prices(recorded, log):
    launch = next(each for each in recorded.decisions if each.details.get("runnersUp"))
    other = launch.details["runnersUp"][0]
    for question in (("decision", launch.id), ("node", launch.nodes[0])):
        assert f"{other['instanceType']} ${other['hourlyPrice']:.4f}/h (+" in facts(*question, *log)["Runners-up"]


def test_a_node_that_is_gone_gives_its_launch_and_its_removal(recorded, log):
    move, repair = first(recorded, "disrupt"), first(recorded, "remove", "unhealthy")
    node = move.details["sources"][0]
    said = facts("node", node, *log)
    assert said[""] == f"Node {node} is gone" and "launched it" in said["Why it exists"]
    assert said["Why it went"].startswith(move.id) and f"saves ${move.details['hourlySavings']:.4f}/h" in said["Trade"]
    assert facts("node", node, "--at", move.position, *log)["Why it goes"].startswith(move.id)
    assert "AcceleratedHardwareReady" in facts("node", repair.nodes[-1], *log)["Why it went"]
    assert "AcceleratedHardwareReady" in facts("pod", repair.pods[0], *log)["Went with its node"]


def test_every_decision_can_be_explained(recorded, log):
    for decision in recorded.decisions:
        assert decision.summary in call("explain", "decision", decision.id, *log).stdout


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (["pod", "ledger"], "Did you mean default/ledger-"),
        (["node", "nowhere"], "knows no node or NodeClaim 'nowhere'"),
        (["decision", "d-9999"], "has no decision d-9999"),
        (["decision", "launch"], "Write it as in d-42"),
        (["pod", "web", "--at", "2001-01-01"], "does not reach back"),
    ],
)
def test_what_is_not_there_is_bad_input(log, question, message):
    with pytest.raises(InputError, match=message):
        call("explain", *question, *log)


@pytest.mark.parametrize("question", [("pod", "web"), ("node", "a"), ("decision", "d-1"), ("pod", "web", "--at=-1m")])
def test_a_log_that_is_still_empty_is_bad_input(tmp_path, question):
    async def create():
        async with EmbeddedLog(tmp_path) as empty:
            await empty.claim("uid", 0)

    asyncio.run(create())
    with pytest.raises(InputError, match=r"has no (journal|decision d-1)"):
        call("explain", *question, "--data-dir", tmp_path)


@pytest.mark.slow
def test_an_export_holds_no_name_and_plans_alike(tmp_path):
    own = {"acme.example/team": "acme-payments"}
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": own},
    }
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "acme-db"}}}
    tolerant = {"tolerations": [TAINTED["taints"][0]], "nodeSelector": {"karpenter.sh/nodepool": "acme-pool"}}
    claims = [{"metadata": {"name": "acme-data"}, "spec": {}}]
    owner = {"apiVersion": "ledger.acme.example/v1", "kind": "acmeShard", "name": "acme-1", "uid": "acme-1"}
    affinity = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}
    node_class = NODE_CLASS | {"spec": NODE_CLASS["spec"] | {"role": "acme-role", "tags": {"acme": "acme"}}}
    with simulation(tmp_path, node_class, pool("acme-pool", node=TAINTED)) as sim:
        db = workload("StatefulSet", "acme-db", replicas=2, pod=tolerant | affinity, volumeClaimTemplates=claims)
        sim.apply(db, workload("DaemonSet", "acme-agent", cpu="100m", pod=tolerant))
        sim.world.store.patch("StatefulSet", "default/acme-db", {"metadata": {"ownerReferences": [owner]}})
        sim.run_for("5m")
        web = deployment("acme-web", 9, labels=own, pod=tolerant | {"topologySpreadConstraints": [spread]})
        sim.apply(web | {"metadata": {"name": "acme-web", "namespace": "acme-shop"}})
        sim.run_for("1m")
    launches = [each for each in sim.decisions if each.type == "launch" and "acme-web" in each.pods[0]]
    case, log = tmp_path / "case.yaml", ("--data-dir", sim.options.data_dir)
    call("explain", "decision", launches[0].id, "--export", case, *log)
    assert "acme" not in case.read_text() and "payments" not in case.read_text()
    assert case.stat().st_mode & 0o077 == 0
    plan = call_json("plan", "-f", case, "--at", "2026-01-05T00:05:01Z")
    assert plan["hourlyCost"] == pytest.approx(sum(each.details["hourlyPrice"] for each in launches))
    assert not plan["unschedulable"] and not plan["disruptions"]
    assert call_json("simulate", "-f", case, "--until", "5m")["pendingPods"] == 0

    with pytest.raises(InputError, match="File exists"):
        call("explain", "pod", "acme-db-0", "--export", case, *log)
    result = call("explain", "pod", "acme-db-0", "--export", tmp_path / "other.yaml", *log)
    alias = result.stderr.split(" is default/")[1].partition(".")[0]
    assert f"name: {alias}\n" in (tmp_path / "other.yaml").read_text()


@pytest.mark.parametrize(
    "key", ["karpenter.sh/do-not-disrupt", "headrace.dev/eviction-cost", "headrace.dev/held-until"]
)
def test_an_export_keeps_what_an_annotation_means_and_no_free_text(key):
    plain = ["true", "FALSE", "+5m", "0.05", "-2000000", "2026-01-05T00:05:01Z", "m5.large/us-east-1a/spot"]
    pods = [{"kind": "Pod", "metadata": {"annotations": {key: text}}} for text in (*plain, "ask Jo: acme-7")]
    masked = Pseudonyms(Cluster()).scenario(pods)
    assert [each["metadata"]["annotations"][key] for each in masked] == [*plain, "n1"]


def test_an_export_keeps_what_decides_preemption_and_the_choice_of_a_volume():
    asked = {"accessModes": ["ReadWriteOncePod"], "volumeMode": "Block", "resources": {"requests": {"storage": "1Gi"}}}
    bodies = [
        {"kind": "PriorityClass", "value": -1, "preemptionPolicy": "Never"},
        {"kind": "StorageClass", "provisioner": "kubernetes.io/no-provisioner"},
        {"kind": "PersistentVolumeClaim", "spec": asked},
    ]
    assert Pseudonyms(Cluster()).scenario(bodies) == bodies


def test_an_export_keeps_budgets_and_no_free_text_in_a_schedule():
    budget = {"nodes": "10%", "reasons": ["Empty"], "schedule": "0 9 * * mon-fri", "duration": "8h"}
    budgets = [budget, budget | {"schedule": "when acme has its big sale"}]
    (masked,) = Pseudonyms(Cluster()).scenario([pool(disruption={"budgets": budgets})])
    kept, unreadable = masked["spec"]["disruption"]["budgets"]
    assert kept == budget and unreadable["schedule"].startswith("0 0 * * n")
