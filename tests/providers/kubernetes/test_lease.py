import asyncio
import signal
import sys

from headrace.agents.runtime.virtual_time import now_ms
from headrace.core.api.meta import ObjectRef
from headrace.core.base.times import format_time
from headrace.providers.kubernetes.client import connect
from headrace.providers.kubernetes.lease import Lease
from testbed.services.process import eventually
from tests.providers.kubernetes.objects import Intercepted, create

HOLDER = """
import asyncio, pathlib, sys, time
from headrace.agents.runtime.virtual_time import now_ms
from headrace.providers.kubernetes.client import connect
from headrace.providers.kubernetes.lease import Lease

async def main(kubeconfig, name):
    async with connect(pathlib.Path(kubeconfig)) as api:
        lease = Lease(api, name=name, namespace=name, identity="paused", now_ms=now_ms)
        await lease.acquire()
        print("before:", lease.held, flush=True)
        while not pathlib.Path("woken").exists():  # gives the loop no turn in which to notice
            time.sleep(0.05)
        print("after:", lease.held, flush=True)
        await lease.release()

asyncio.run(main(*sys.argv[1:]))
"""


def lease_for(api, unique, identity):
    return Lease(api, name=unique, namespace=unique, identity=identity, now_ms=now_ms)


async def spec_of(api, unique):
    return (await api.get(ObjectRef("Lease", unique, unique)))["spec"]


async def test_one_of_several_workers_leads_and_hands_over(api, unique):
    leases = [lease_for(api, unique, name) for name in "abc"]
    waiting = [asyncio.create_task(lease.acquire()) for lease in leases]
    leader = await eventually(lambda: next((lease for lease in leases if lease.held), None))
    keeping, first = asyncio.create_task(leader.keep()), await spec_of(api, unique)

    async def renewed():
        assert [lease for lease in leases if lease.held] == [leader]
        return (await spec_of(api, unique))["renewTime"] != first["renewTime"]

    await eventually(renewed)
    keeping.cancel()
    await leader.release()
    [successor] = await eventually(lambda: [lease for lease in leases if lease.held])
    assert successor is not leader
    assert successor.transitions == leader.transitions + 1
    for task in waiting:
        task.cancel()


async def test_a_lease_is_held_by_updates_alone_which_keep_what_others_wrote_and_revive_nothing(api, unique):
    ref = await create(api, "Lease", unique, unique, metadata={"labels": {"owner": "helm"}}, spec={})
    lease = lease_for(Intercepted(api, patch=None), unique, "a")
    await lease.acquire()
    keeping = asyncio.create_task(lease.keep())
    noted = await api.patch(ref, {"metadata": {"annotations": {"note": "kept"}}})

    async def renewed():
        return (await spec_of(api, unique))["renewTime"] != noted["spec"]["renewTime"]

    await eventually(renewed)
    metadata = (await api.get(ref))["metadata"]
    assert (metadata["labels"], metadata["annotations"]) == ({"owner": "helm"}, {"note": "kept"})

    await api.delete(ref)
    await eventually(keeping.done)
    assert await api.get(ref) is None


async def test_the_api_server_tells_its_time(api):
    before_ms = now_ms()
    assert before_ms - 2000 <= await api.server_time_ms() <= now_ms() + 1000


async def test_a_paused_holder_is_replaced_and_knows_it_on_waking(api, server, unique, start_process, tmp_path):
    holder = start_process(sys.executable, "-c", HOLDER, server.kubeconfig, unique)
    holder.wait_for_output("before: True")
    holder.signal(signal.SIGSTOP)
    await lease_for(api, unique, "standby").acquire()
    (tmp_path / "woken").touch()
    holder.signal(signal.SIGCONT)

    assert holder.wait() == 0
    assert "after: False" in holder.output()
    assert (await spec_of(api, unique))["holderIdentity"] == "standby"


async def test_karpenter_in_another_namespace_is_a_reason_to_refuse(api, unique):
    stamp = format_time(now_ms()).replace("Z", ".000000Z")
    spec = {"holderIdentity": "karpenter-7d9", "leaseDurationSeconds": 600, "renewTime": stamp}
    theirs = await create(api, "Lease", unique, "kube-system", spec=spec)
    lease = lease_for(api, unique, "headrace")
    acquiring = asyncio.create_task(lease.acquire())

    refusal = await eventually(lambda: lease.refusal)
    assert "karpenter-7d9" in refusal and "LEADER_ELECTION_NAMESPACE=kube-system" in refusal
    assert await api.get(ObjectRef("Lease", unique, unique)) is None

    await api.patch(theirs, {"spec": {"holderIdentity": ""}})
    await acquiring
    assert lease.held and lease.refusal is None


async def test_a_worker_that_may_not_look_for_rivals_refuses_until_it_may(server, unique):
    account = f"--serviceaccount={unique}:headrace"
    server.kubectl("-n", unique, "create", "serviceaccount", "headrace")
    server.kubectl("-n", unique, "create", "role", "lease", "--verb=get,create,update", "--resource=leases")
    server.kubectl("-n", unique, "create", "rolebinding", "lease", "--role=lease", account)

    async with connect(server.kubeconfig_for("headrace", unique)) as api:
        lease = lease_for(api, unique, "headrace")
        acquiring = asyncio.create_task(lease.acquire())
        assert 'cannot list resource "leases"' in await eventually(lambda: lease.refusal)

        server.kubectl("create", "clusterrole", unique, "--verb=list", "--resource=leases", f"--resource-name={unique}")
        server.kubectl("create", "clusterrolebinding", unique, f"--clusterrole={unique}", account)
        await eventually(acquiring.done)
        assert lease.held
