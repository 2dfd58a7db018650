import uuid

import pytest

from headrace.providers.kubernetes.client import connect
from testbed.services.cluster import Cluster
from tests.providers.kubernetes.objects import loose_crd


@pytest.fixture(scope="session")
def server(services_bin, tmp_path_factory):
    """An API server that these tests share, with no controller to change objects behind their backs."""
    with Cluster(tmp_path_factory.mktemp("server"), controllers=False) as cluster:
        cluster.apply(*map(loose_crd, ("NodePool", "NodeClaim", "EC2NodeClass", "NodeOverlay", "CapacityBuffer")))
        yield cluster


@pytest.fixture
def unique(server):
    """A name that no other test uses, and a namespace of that name."""
    name = f"t{uuid.uuid4().hex[:12]}"
    server.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    return name


@pytest.fixture
async def api(server):
    async with connect(server.kubeconfig) as client:
        yield client
