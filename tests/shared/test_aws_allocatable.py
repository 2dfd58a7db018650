"""The formulas against the values that Karpenter's AWS docs publish for the default AL2023 class."""

import csv

from headrace.core.base.quantity import parse_amount
from headrace.core.clouds.aws import instance_types as aws
from headrace.providers.catalog import bundled
from tests.providers.aws.builders import spec

RESOURCES = ["cpu", "memory", "pods", "ephemeral-storage", "nvidia.com/gpu", "amd.com/gpu", "aws.amazon.com/neuron"]
LABELS = {name: name for name in ("category", "family", "generation", "size")} | {"flex": "capability-flex"}


def test_every_type_has_the_published_allocatable_and_name_labels(shared):
    with open(shared / "data/aws-allocatable.csv") as file:
        published = {row["name"]: row for row in csv.DictReader(file)}
    assert len(published) == 1345
    assert {facts.name for facts in bundled("aws")} == set(published)
    for facts in bundled("aws"):
        built, row = aws.instance_type(facts, spec(), (), region="us-east-1"), published[facts.name]
        # Karpenter counts no slice of a GPU.
        ours = {name: built.allocatable().get(name, 0) for name in RESOURCES} | dict.fromkeys(built.fractional, 0)
        ours |= {column: built.labels.get(aws.INSTANCE + label, "") for column, label in LABELS.items()}
        theirs = {name: parse_amount(name, row[name] or 0) for name in RESOURCES} | {name: row[name] for name in LABELS}
        assert ours == theirs, facts.name
