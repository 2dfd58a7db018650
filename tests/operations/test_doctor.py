"""The checks that tests/e2e/test_chart.py cannot reach."""

import uuid

import pytest

from headrace.cli.doctor import Doctor
from headrace.core.api.meta import ObjectRef
from headrace.core.settings import Settings
from headrace.streams.log import open_log


@pytest.mark.parametrize(("replicas", "brokers", "status"), [(1, 3, "warning"), (2, 5, "warning"), (3, 5, "ok")])
async def test_topics_with_fewer_replicas_than_the_brokers_allow_get_a_warning(kafka, replicas, brokers, status):
    async def of_a_larger_kafka():
        return replicas, brokers

    doctor = Doctor("simulated", Settings(), None, kafka.url, None, ObjectRef("Lease", "lease"), None)
    async with open_log(broker=kafka.url, cluster_name=uuid.uuid4().hex) as log:
        await log.ensure_topics()
        assert await log.replicas_and_brokers() == (1, 1)
        log.replicas_and_brokers = of_a_larger_kafka
        check = await doctor._topics(log)
    assert check.status == status
    assert (f"replication factor of {replicas}" in check.finding) == (status == "warning")
