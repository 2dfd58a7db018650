import pytest

from tests.providers.azure.arm import ArmStandIn
from tests.providers.azure.harness import Azure


@pytest.fixture
def arm(tmp_path):
    with ArmStandIn(tmp_path) as stand_in:
        yield stand_in
    assert stand_in.violations == []


@pytest.fixture
async def azure(arm):
    harness = Azure(arm)
    await harness.restart()
    yield harness
    await harness.close()
