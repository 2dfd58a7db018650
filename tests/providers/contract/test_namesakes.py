"""Two clusters of one name on the simulated cloud, as the executor shows them to the fold."""

import pytest
from msgspec.structs import replace

from headrace.agents.launcher import CloudExecutor
from headrace.core.records.changes import InstanceGone
from headrace.core.records.commands import Order, Terminate
from headrace.providers.catalog import Catalog, bundled
from headrace.providers.kubernetes.writer import KubeWriter
from headrace.providers.simulated.cloud import SimulatedCloud
from headrace.providers.simulated.cluster import MemoryCluster
from headrace.providers.simulated.ledger import Ledger
from testbed.manifests import NODE_CLASS, fixed_node
from tests.providers.contract.harness import launched, new_claims

CATALOG = Catalog(tuple(facts for facts in bundled("aws") if facts.name == "m5.large"))


def now_ms():
    return 1_800_000_000_000


class Side:
    def __init__(self, ledger, seed):
        self.cluster = MemoryCluster(now_ms, seed=seed)
        self.uid = self.cluster.store.objects["Namespace"]["kube-system"]["metadata"]["uid"]
        api = self.cluster.connect()
        self.cloud = SimulatedCloud(api, ledger, CATALOG, now_ms)
        self.executor = CloudExecutor(api, self.cloud, KubeWriter(api, now_ms))

    async def launch(self):
        (claim,) = new_claims(NODE_CLASS)
        return launched(claim, (await self.cloud.launch("token", [claim], NODE_CLASS, resumed=False)).instances[0])

    async def listed_uids(self):
        return [instance.cluster_uid for instance in await self.cloud.list_instances()]


@pytest.fixture
def sides():
    ledger = Ledger(None)
    return Side(ledger, 1), Side(ledger, 2)


async def test_another_clusters_instance_is_gone_for_us_and_keeps_running(sides, caplog):
    live, restored = sides
    provider_id = (await live.launch()).status.provider_id
    order = Order("key", 1, now_ms(), Terminate(provider_id=provider_id))
    assert await restored.executor.execute(order) == [InstanceGone(provider_id)]
    assert await restored.listed_uids() == [live.uid]
    assert f"another cluster, whose kube-system UID is {live.uid}" in caplog.text
    assert await live.executor.execute(order) == [InstanceGone(provider_id)]
    assert await live.listed_uids() == []


async def test_an_untagged_instance_gets_the_uid_of_the_cluster_that_has_its_node(sides):
    live, restored = sides
    claim, ledger = await live.launch(), live.cloud.ledger
    ledger.save([replace(each, instance=replace(each.instance, cluster_uid="")) for each in ledger.records])
    node = fixed_node("node") | {"spec": {"providerID": claim.status.provider_id}}
    node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    live.cluster.store.apply("Node", node)
    for side, uid in ((restored, ""), (live, live.uid)):
        await side.cloud.inspect([claim], NODE_CLASS)
        assert await side.listed_uids() == [uid]
