"""No message repeats what may be a secret."""

import pytest

from headrace.core.base.errors import InputError
from headrace.tools.manifests import parse_manifests
from tests.providers.aws.builders import class_manifest
from tests.tools.manifests.builders import edited, text_of, workload

CONTAINERS = "spec.template.spec.containers"
ENVIRONMENT = {"env": [{"value": "271828"}], "name": "app"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (text_of(edited(class_manifest(), {"spec.userData": {"password": "271828"}})), "must be text, not a mapping"),
        (text_of(edited(class_manifest(), {"spec.userData": ["login 271828"]})), "must be text, not a list"),
        (text_of(edited(class_manifest(), {"spec.userData": 271828})), "spec.userData: must be text"),
        (text_of(edited(class_manifest(), {"spec.tags": "token=271828"})), "must be a mapping, not text"),
        (text_of(edited(workload(), {CONTAINERS: ENVIRONMENT})), "must be a list, not a mapping"),
        (text_of(edited(workload(), {"metadata.annotations": {"pin": 271828}})), "Put it in quotes"),
        ("kind: Secret\nstringData:\n  password: *271828\n", ":3: an alias has no anchor"),
    ],
    ids=range(7),
)
def test_a_misplaced_value_is_described_and_not_quoted(text, words):
    with pytest.raises(InputError) as refusal:
        parse_manifests(text, complete=False)
    assert words in str(refusal.value) and "271828" not in str(refusal.value)
