import msgspec
import pytest

from headrace.core.api.karpenter import NodePool
from headrace.core.base.errors import InputError
from headrace.core.clouds.validation import pool_problems, schedule_problems
from headrace.tools.manifests import parse_manifests
from tests.providers.aws.builders import class_manifest
from tests.tools.manifests.admission_cases import ACCEPTED, FIRST, REFUSED, TEMPLATE
from tests.tools.manifests.builders import edited, pod_spec, pool, text_of, workload


def error_of(*manifests):
    with pytest.raises(InputError) as raised:
        parse_manifests(text_of(class_manifest(), *manifests), "in.yaml")
    return raised.value


@pytest.mark.parametrize("body", ACCEPTED)
def test_what_an_api_server_accepts_is_valid(body):
    assert parse_manifests(text_of(body), complete=False).warnings == []


@pytest.mark.parametrize(("body", "field"), REFUSED)
def test_what_an_api_server_refuses_is_an_error(body, field):
    error = error_of(body)
    assert error.field == field
    assert error.line > text_of(class_manifest()).count("\n")


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({f"{FIRST}.values": ["ondemand"]}, f"{FIRST}.values"),
        ({f"{FIRST}.values": ["spot", "other"], f"{FIRST}.minValues": 2}, f"{FIRST}.values"),
        ({f"{FIRST}.values": ["spot", "a b"]}, f"{FIRST}.values[1]"),
        ({f"{FIRST}.key": "k" * 64}, f"{FIRST}.key"),
        (
            {f"{TEMPLATE}.{name}": [{"key": "a", "effect": "NoSchedule"}] for name in ("taints", "startupTaints")},
            f"{TEMPLATE}.startupTaints[0]",
        ),
    ],
)
def test_rules_that_are_checked_after_admission(changes, field):
    assert [each.field for each in pool_problems(msgspec.convert(edited(pool(), changes), NodePool))] == [field]


def test_a_bad_schedule_is_quoted_and_does_not_stop_the_pool_from_launching():
    body = edited(pool(), {"spec.disruption.budgets": [{"schedule": "0 25 * * *", "duration": "1h"}]})
    typed = msgspec.convert(body, NodePool)
    assert pool_problems(typed) == []
    assert '"0 25 * * *"' in schedule_problems(typed)[0].problem


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"spec.disruption.consolidateAftr": "1m"}, "Did you mean consolidateAfter?"),
        ({"spec.disruption.consolidation_policy": "WhenEmpty"}, "Did you mean consolidationPolicy?"),
        ({"spec.Limits": {}}, "Did you mean limits?"),
        ({f"{FIRST}.operator": None, f"{FIRST}.opertaor": "In"}, "Did you mean operator?"),
        ({f"{FIRST}.key": "karpenter.sh/capacity_type"}, "karpenter.sh/capacity-type"),
        ({"spec.disruption.expireAfter": "1h"}, "Move it to spec.template.spec.expireAfter"),
        ({"spec.taints": []}, "Move it to spec.template.spec.taints"),
        ({f"{TEMPLATE}.kubelet": {}}, "Move it to the node class"),
        ({f"{TEMPLATE}.expireAfter": "30d"}, '"720h"'),
        ({f"{TEMPLATE}.nodeClassRef.name": "other"}, "name one of default"),
        ({f"{TEMPLATE}.nodeClassRef.kind": "EC2Nodeclass"}, "kind: EC2NodeClass"),
        ({"spec.limits.memory": "64GB"}, 'Write "64G" or "64Gi"'),
        ({"spec.limits.cpu": "${CPU}"}, "envsubst"),
        ({"spec.template.metadata.labels.gpu": True}, "quotes"),
        ({"kind": "Nodepool"}, "Write NodePool"),
        ({"kind": None}, "Add it"),
        ({"apiVersion": "v1"}, "Write karpenter.sh/v1"),
        ({"apiVersion": "karpenter.sh/v1beta1"}, "headrace convert"),
        ({"apiVersion": "karpenter.sh/v1alpha5", "kind": "Provisioner"}, "headrace convert"),
    ],
)
def test_a_slip_gets_its_fix(changes, fix):
    assert fix in error_of(edited(pool(), changes)).fix


def test_a_field_from_a_newer_version_is_only_a_warning():
    newer = edited(pool(), {"spec.disruption.driftPolicy": "Eager", "status.zones": 3})
    (warning,) = parse_manifests(text_of(class_manifest(), newer)).warnings
    assert "spec.disruption.driftPolicy: is unknown" in warning


def test_a_likely_slip_in_a_pod_is_a_warning():
    (warning,) = parse_manifests(text_of(workload(pod=pod_spec(nodeSelecter={"a": "b"}, hostPID=True)))).warnings
    assert "Did you mean nodeSelector?" in warning


def test_every_error_is_listed_with_its_line():
    bad_pod = pod_spec(cpu="2 cores", tolerations=[{"operator": "Exist"}])
    manifests = [edited(pool(), {"spec.weight": 0}), workload(pod=bad_pod, replicas=-1)]
    lines = text_of(class_manifest(), *manifests).splitlines()
    reported = [int(each.split(":")[0]) for each in str(error_of(*manifests)).split("in.yaml:")[1:]]
    assert [lines[n - 1].strip() for n in reported] == [
        "weight: 0",
        "cpu: 2 cores",
        "- operator: Exist",
        "replicas: -1",
    ]


def test_variables_are_kept_where_they_do_no_harm():
    node_class = class_manifest(amiFamily="AL2", amiSelectorTerms=[{"id": "${AMI_ID}"}])
    labelled = edited(pool(), {"spec.template.metadata.labels.team": "${TEAM}"})
    manifests = parse_manifests(text_of(node_class, labelled))
    assert manifests.objects[1].spec.template.metadata.labels == {"team": "${TEAM}"}
    assert ["envsubst" in warning for warning in manifests.warnings] == [True, True]


@pytest.mark.slow
def test_the_command_reports_and_exits(run_headrace):
    typo = edited(pool(), {FIRST: {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m5.lrge"]}})
    done = run_headrace("validate", "-f", "-", input=text_of(class_manifest(), typo))
    assert done.stdout == "Valid: 1 EC2NodeClass, 1 NodePool.\n"
    assert 'Did you mean "m5.large"?' in done.stderr
    failed = run_headrace("validate", "-f", "-", input=text_of(pool()), status=2)
    assert failed.stdout == ""
    assert failed.stderr.startswith(
        "error: standard input:11: NodePool general: spec.template.spec.nodeClassRef.name: "
    )
