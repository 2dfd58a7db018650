import pytest

from headrace.core.base.errors import InputError
from headrace.core.model.settings import Gates
from headrace.providers.simulated.cluster import MemoryCluster
from headrace.providers.simulated.provider import open_provider


@pytest.mark.parametrize("provider_id", ["aws:///us-east-1a/i-0123", "gce://project/zone/vm", "ocid1.instance.oc1.a"])
async def test_the_simulated_cloud_refuses_a_cluster_with_a_clouds_node(provider_id):
    cluster = MemoryCluster(lambda: 0)
    specs = {"bare": {}, "kind": {"providerID": "kind://docker/kind/a"}, "real": {"providerID": provider_id}}
    for name, spec in specs.items():
        cluster.store.create("Node", {"metadata": {"name": name}, "spec": spec})
    with pytest.raises(InputError, match="Node real has a real instance"):
        await open_provider(cluster.connect(), "test", None, Gates())
