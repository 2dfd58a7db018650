"""A spot eviction, from the VM's scheduled events to the drain."""

import base64
import json
import os
import subprocess
from email.utils import formatdate
from pathlib import Path

import pytest

from headrace.core.base.times import parse_time
from headrace.providers.azure import boot
from testbed.driver import simulation
from testbed.manifests import deployment, pool
from tests.core.controllers.looking import all_run, name_of, reasons, settle
from tests.providers.azure.harness import claim

WATCHER = Path(boot.__file__).with_name("watch_eviction.sh")
CLASS = {
    "apiVersion": "karpenter.azure.com/v1beta1",
    "kind": "AKSNodeClass",
    "metadata": {"name": "default"},
    "spec": {},
}


@pytest.mark.parametrize("market", ["spot", "on-demand"])
async def test_spot_vms_get_the_watcher(azure, arm, market):
    await azure.launch(claim(planned=f"Standard_D2s_v3/eastus-1/{market}"))

    script = base64.b64decode(arm.custom_data["aks-general-a"]).decode()

    assert (base64.b64encode(WATCHER.read_bytes()).decode() in script) == (market == "spot")
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_the_watcher_reports_its_own_eviction_and_nothing_else(tmp_path):
    def event(kind, vm, day):
        when = f"Sat, {day} Aug 2026 05:41:02 GMT"
        return {"EventId": "1", "EventType": kind, "EventStatus": "Scheduled", "Resources": [vm], "NotBefore": when}

    others = [event("Freeze", "aks-a", "08"), event("Preempt", "aks-b", "15")]
    (tmp_path / "later").write_text(json.dumps({"Events": [*others, event("Preempt", "AKS-a", "01")]}))
    (tmp_path / "events").write_text(json.dumps({"Events": others}))
    for name, body in {"sleep": "cp later events", "kubectl": 'printf "%s\\n" "$@" > called'}.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    command = ["bash", WATCHER, (tmp_path / "events").as_uri(), "aks-a"]
    subprocess.run(command, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, cwd=tmp_path, check=True, timeout=30)

    *words, patch = (tmp_path / "called").read_text().splitlines()
    assert " ".join(words).endswith("patch node aks-a --subresource status --patch")
    (condition,) = json.loads(patch)["status"]["conditions"]
    assert (condition["type"], condition["status"]) == ("PreemptionScheduled", "True")
    assert "Sat, 01 Aug 2026 05:41:02 GMT" in condition["message"]


@pytest.mark.parametrize("message", ["Preempt Scheduled: {when}. EventId: 1", "SpotRebalanceRecommendation Advisory"])
def test_a_wave_of_notices_drains_every_node_by_its_deadline(tmp_path, message):
    spot = pool(disruption={"consolidateAfter": "Never"})
    spot["spec"]["template"]["spec"] |= {
        "nodeClassRef": {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"},
        "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["Standard_D2s_v5"]}],
    }
    with simulation(tmp_path, CLASS, spot, deployment("web", 3, cpu="1")) as sim:
        settle(sim)
        nodes, ends_ms = sim.objects("Node"), (sim.world.now_ms() // 1000 + 30) * 1000
        text = message.format(when=formatdate(ends_ms / 1000, usegmt=True))
        for node in nodes:
            conditions = [
                *node["status"]["conditions"],
                {"type": "PreemptionScheduled", "status": "True", "message": text},
            ]
            sim.world.store.patch_status("Node", name_of(node), {"status": {"conditions": conditions}})

        sim.run_for("1s")

        key = "karpenter.sh/nodeclaim-termination-timestamp"
        leaving = [each["metadata"] for each in sim.objects("NodeClaim") if "deletionTimestamp" in each["metadata"]]
        deadline_ms = ends_ms - 10_000 if "Preempt" in message else 0
        assert [parse_time(each["annotations"].get(key)) for each in leaving] == [deadline_ms] * 3
        settle(sim)
        assert reasons(sim, "remove") == ["spot_interrupted"] * 3 and all_run(sim)
