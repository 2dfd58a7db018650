import pytest

from tests.providers.aws.builders import class_manifest
from tests.providers.aws.fixtures import aws, rig
from tests.providers.contract.harness import Harness
from tests.providers.contract.suite import ProviderContract

__all__ = ["aws", "rig"]

FOREIGN_TAGS = {"eks:eks-cluster-name": "other", "karpenter.sh/nodepool": "a", "karpenter.k8s.aws/ec2nodeclass": "a"}


@pytest.fixture
def harness(rig):
    return Harness(
        node_class=class_manifest(),
        instance_types=("c5.large", "m5.large"),
        zone="us-east-1b",
        open_provider=rig.restart,
        count_machines=lambda: len(rig.cloud.running()),
        exhaust=lambda *offering: rig.cloud.stock.update({offering: 0}),
        add_foreign_machine=lambda: rig.cloud.add_instance(FOREIGN_TAGS),
    )


class TestAws(ProviderContract):
    pass
