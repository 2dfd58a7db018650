import pytest

from headrace.core.api.pod import SpreadConstraint
from headrace.core.base.errors import InputError
from headrace.core.model.settings import Gates
from headrace.tools.settings.values import read_default_spread, read_gates

CONSTRAINT = "{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}"


def scheduler_config(*constraints):
    return f"podTopologySpread: {{defaultConstraints: [{', '.join(constraints)}]}}"


def test_gates_keep_their_defaults_and_unknown_ones_are_ignored():
    assert read_gates("") == Gates()
    assert read_gates("NodeRepair=true, Later=x,ReservedCapacity=False,") == Gates(
        node_repair=True, reserved_capacity=False
    )


def test_default_spread_is_read():
    assert read_default_spread("") == ()
    assert read_default_spread(scheduler_config(CONSTRAINT)) == (
        SpreadConstraint(max_skew=1, topology_key="topology.kubernetes.io/zone", when_unsatisfiable="ScheduleAnyway"),
    )


@pytest.mark.parametrize(
    "config",
    [
        "podTopologySpred: {}",
        scheduler_config(CONSTRAINT, CONSTRAINT),
        scheduler_config(CONSTRAINT.replace("maxSkew: 1", "maxSkew: 0")),
        scheduler_config(CONSTRAINT.replace("/zone", "/a zone")),
        scheduler_config(CONSTRAINT.replace("ScheduleAnyway", "Maybe")),
        scheduler_config(CONSTRAINT.replace("}", ", labelSelector: {}}")),
    ],
)
def test_a_bad_scheduler_config_is_refused(config):
    with pytest.raises(InputError, match="SCHEDULER_CONFIG"):
        read_default_spread(config)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--provider=aws"], {"CLUSTER_NAME": ""}, "--cluster-name: aws needs it"),
        (["--provider=simulated"], {"FEATURE_GATES": "NodeRepair=sure"}, "(FEATURE_GATES): 'sure' is not a boolean"),
        (["--provider=simulated", "--batch-max-duration=10"], {"BATCH_MAX_DURATION": "5s"}, "'10' is not a duration"),
        (["--provider=simulated", "--data-dir=log", "--broker=kafka://127.0.0.1:1"], {}, "one of --broker and"),
    ],
)
def test_bad_settings_stop_the_start(run_headrace, arguments, environment, message):
    assert message in run_headrace("run", *arguments, env=environment, status=2).stderr
