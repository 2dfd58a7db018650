"""`headrace replay --with`."""

import asyncio
import json

import pytest

from headrace.core.base.errors import InputError
from headrace.streams.log.protocol import open_log
from headrace.tools.replay.recording import read_recording
from testbed.manifests import pool
from tests.tools.replay.recording import ANY_TIME, call, call_json

pytestmark = pytest.mark.slow


def written(folder, manifest):
    (path := folder / "pools.yaml").write_text(json.dumps(manifest))
    return path


def test_demand_holds_the_scaling_but_no_successor_of_an_evicted_pod(recorded):
    assert recorded.api.evictions
    demand = asyncio.run(read_recording(open_log(data_dir=recorded.options.data_dir), None, None)).demand
    web = [each for each in demand.resizes() if demand.classes[each.class_id].labels["app"] == "web"]
    minutes = [((each.at_ms - recorded.options.start_ms) // 60_000, each.change) for each in web]
    assert minutes == [(0, 4), (10, 16), (20, -15)]
    assert not {"Node", "NodeClaim"} & {edit.kind for edit in demand.edits}


def test_a_pool_that_never_consolidates_costs_more_and_evicts_less(recorded, log, tmp_path):
    never = written(tmp_path, pool(disruption={"consolidateAfter": "Never"}))
    result = call("replay", *log, "--with", never, "--to", "+31m", "-o", "json")
    old, new = (json.loads(result.stdout)[key] for key in ("old", "new"))
    end_ms = recorded.options.start_ms + 31 * 60_000
    lives = ((each.instance, min(each.ends_ms or end_ms, end_ms)) for each in recorded.world.cloud.ledger.records)
    billed = sum(instance.price * max(0, until_ms - instance.launched_ms) for instance, until_ms in lives) / 3_600_000
    assert old["dollars"] == pytest.approx(billed, rel=0.1)
    assert new["dollars"] > 1.15 * old["dollars"]
    assert new["evictions"] == 0 < old["evictions"]
    assert old["pendingPods"] == new["pendingPods"] == 1
    assert "This is a simulation" in result.stderr


def test_a_later_range_starts_with_its_nodes_running(log, tmp_path):
    same = written(tmp_path, pool(disruption=ANY_TIME))
    result = call_json("replay", *log, "--with", same, "--from", "+12m", "--to", "+19m")
    assert result["old"] == result["new"]
    assert result["old"]["launches"] == 0 and result["old"]["dollars"] > 0


def test_a_pool_needs_a_class_that_exists(log, tmp_path):
    stray = pool(node={"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "other"}})
    with pytest.raises(InputError, match="EC2NodeClass/other, which is neither in the log nor in the files"):
        call("replay", *log, "--with", written(tmp_path, stray))
