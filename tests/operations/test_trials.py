"""`headrace doctor --launch` on both clouds' stand-ins, with a cluster in memory."""

import asyncio
import time
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.base.times import MINUTE_MS
from headrace.core.model.trial_tokens import trial_token
from headrace.providers.cloud import BootReport
from headrace.providers.simulated.cluster import MemoryCluster
from headrace.providers.simulated.kubelet import Kubelets
from headrace.tools.doctor.trials.causes import likely_cause
from headrace.tools.doctor.trials.choice import TRIAL_TAINT
from headrace.tools.doctor.trials.session import choose_nodes, run_trials
from tests.providers.aws import guests as aws_guests
from tests.providers.aws.builders import class_manifest
from tests.providers.aws.fixtures import aws, rig
from tests.providers.azure import guests as azure_guests
from tests.providers.azure import region
from tests.providers.azure.arm_state import Failure
from tests.providers.azure.conftest import arm, azure
from tests.providers.azure.harness import claim, node_class

__all__ = ["arm", "aws", "azure", "rig"]

GIB = 2**30


def now_ms():
    return int(time.time() * 1000)


@dataclass
class Cloud:
    provider: object
    node_class: dict
    stand_in: object
    machines: object
    count_left: object

    async def trial(self, boot=lambda machine: machine, timeout_ms=MINUTE_MS):
        """`boot` changes a machine before its kubelet starts, or gives None for one that never joins."""
        cluster = MemoryCluster(now_ms, seed=0)
        cluster.store.create(self.node_class["kind"], self.node_class)
        api, kubelets = cluster.connect(), Kubelets(cluster.connect(), now_ms, boot_ms=0, leases=False)

        async def boot_machines():
            while True:
                kubelets.set_machines(filter(None, map(boot, self.machines())))
                await asyncio.sleep(0.1)

        choices, unusable = await choose_nodes(self.provider, api)
        assert unusable == []
        async with asyncio.TaskGroup() as tasks:
            guests = [tasks.create_task(kubelets.run()), tasks.create_task(boot_machines())]
            checks, (evidence,) = await run_trials(self.provider, api, choices, timeout_ms, now_ms, asyncio.Event())
            for task in guests:
                task.cancel()
        assert not self.count_left() and not cluster.store.objects["Node"]
        return checks, evidence


@pytest.fixture
async def on_aws(rig):
    def machines():
        return rig.aws.between_requests(aws_guests.machines)

    return Cloud(await rig.restart(), class_manifest(), rig.cloud, machines, lambda: len(machines()))


@pytest.fixture
async def on_azure(azure, arm):
    return Cloud(azure.provider, node_class(), arm, lambda: azure_guests.machines(arm), lambda: len(arm.vms | arm.nics))


@pytest.fixture(params=[pytest.param("on_aws", marks=pytest.mark.slow), "on_azure"])
def cloud(request, monkeypatch):
    monkeypatch.setattr("headrace.tools.doctor.trials.trial._CLOUD_POLL_SECONDS", (0.05,))
    monkeypatch.setattr("headrace.tools.doctor.trials.trial._POLL_SECONDS", 0.05)
    return request.getfixturevalue(request.param)


async def test_a_node_that_never_joins_gets_its_console_and_a_cause(cloud):
    cloud.stand_in.console = "Booting\nkubelet: Unable to register node with API server: Unauthorized\n"
    (check,), evidence = await cloud.trial(lambda _: None, timeout_ms=100)
    assert check.status == "failed" and "no node joined" in check.finding
    assert "refuses the node's credentials" in check.finding and "access entry" in check.fix
    assert evidence.console.startswith("Booting") and evidence.instance and evidence.predicted["allocatable"]


async def test_a_smaller_or_mislabelled_node_gets_a_cause_for_each_difference(cloud):
    def shrink(machine):
        capacity = machine.capacity | {"memory": machine.capacity["memory"] - 2 * GIB}
        allocatable = machine.allocatable | {"memory": machine.allocatable["memory"] - 2 * GIB, "cpu": 1000}
        labels = machine.labels | {names.ZONE: "elsewhere"}
        return replace(machine, capacity=capacity, allocatable=allocatable, labels=labels)

    (label, cpu, memory), evidence = await cloud.trial(shrink)
    assert {label.status, cpu.status, memory.status} == {"failed"}
    assert f"{names.ZONE} is elsewhere" in label.finding
    assert "smaller than predicted" in cpu.finding and "the kubelet reserves" in cpu.finding
    assert "the machine has" in memory.finding and "VM_MEMORY_OVERHEAD_PERCENT" in memory.fix
    assert {TRIAL_TAINT.key, names.UNREGISTERED_TAINT.key} <= {each["key"] for each in evidence.node["spec"]["taints"]}


@pytest.mark.parametrize("cloud", ["on_azure"], indirect=True)
async def test_a_vm_that_fails_late_ends_the_wait_and_no_token_is_shown(cloud, monkeypatch):
    monkeypatch.setattr("headrace.tools.doctor.trials.trial._BOOT_POLL_MS", 100)
    cloud.stand_in.failures.append(Failure("OSProvisioningTimedOut"))
    cloud.stand_in.console = f"+ TLS_BOOTSTRAP_TOKEN={region.BOOTSTRAP_TOKEN}"
    (check,), evidence = await cloud.trial(timeout_ms=60 * MINUTE_MS)
    assert "OSProvisioningTimedOut" in check.finding and evidence.console == "+ TLS_BOOTSTRAP_TOKEN=[redacted]"


@pytest.mark.parametrize("cloud", ["on_azure"], indirect=True)
async def test_a_node_that_boots_with_its_own_labels_and_taints_is_cordoned(cloud):
    (check,), evidence = await cloud.trial(lambda machine: replace(machine, taints=(), labels={names.NODE_POOL: "web"}))
    assert check.status == "warning" and "without the taint" in check.finding and evidence.node["spec"]["unschedulable"]


@pytest.mark.parametrize("cloud", ["on_azure"], indirect=True)
async def test_an_instance_whose_launch_lost_its_answer_is_removed(cloud):
    launch = cloud.provider.launch

    async def lose_the_answer(*arguments, **options):
        await launch(*arguments, **options)
        raise ConnectionResetError("reset by peer")

    cloud.provider.launch = lose_the_answer
    (check,), _ = await cloud.trial(lambda _: None)
    assert "reset by peer" in check.finding and cloud.stand_in.created


async def test_the_sweep_of_nics_spares_that_of_a_trial_until_its_deadline(azure, arm):
    await azure.resolve()
    for name, deadline_ms in (("live", now_ms() + 10 * MINUTE_MS), ("over", now_ms() - MINUTE_MS)):
        await azure.launch(claim(name), token=trial_token(deadline_ms, name))
        await azure.until_complete(f"aks-{name}")
        del arm.nics[f"aks-{name}"]["properties"]["virtualMachine"]
    await azure.provider._fleet.sweep_nics()
    assert list(arm.nics) == ["aks-live"]


@pytest.mark.parametrize(
    ("boot", "words"),
    [
        (BootReport(console="dial tcp: lookup eks: no such host\ncontext deadline exceeded"), "resolve a name"),
        (BootReport(console="api error UnauthorizedOperation: not authorized"), "role lacks a right"),
        (BootReport(console="dial tcp 192.0.2.1:443: i/o timeout"), "cannot reach"),
        (BootReport(console="login:"), "no known fault"),
        (BootReport(), "console is empty"),
        (BootReport(why_no_console="GetConsoleOutput: UnauthorizedOperation"), "cannot be read"),
    ],
)
def test_the_earliest_fault_on_the_console_is_the_cause(boot, words):
    assert words in likely_cause(boot)[0]
