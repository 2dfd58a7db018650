"""What a node class could launch, judged from a catalog file alone."""

import re
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec

from headrace.core.api import kops
from headrace.core.api.labels import SPOT
from headrace.core.api.meta import Json
from headrace.core.api.node_class import NodeClass
from headrace.core.base.errors import InputError
from headrace.core.clouds.aws import instance_types as aws
from headrace.core.clouds.aws.node_class import EC2NodeClassSpec
from headrace.core.clouds.azure import instance_types as azure
from headrace.core.clouds.azure.node_class import AKSNodeClass, AKSNodeClassSpec
from headrace.core.model.instance_facts import Facts
from headrace.core.model.offerings import ClassCatalog, InstanceType
from headrace.providers.catalog import csv_file

Cloud = Literal["aws", "azure"]
Spec = TypeVar("Spec")

BUNDLED_REGIONS: dict[Cloud, str] = {"aws": "us-east-1", "azure": "eastus"}
_FOLDER = Path(__file__).parent
_CLOUD_NAMES = {"aws": "AWS", "azure": "Azure"}
_NO_SPOT_PRICES = "Where the catalog has no spot price, spot is offered at the on-demand price."


class Catalog(NamedTuple):
    """The rows of a user's file. With none, each cloud's bundled file applies."""

    rows: tuple[Facts, ...] = ()
    notes: tuple[str, ...] = ()

    def rows_for(self, cloud: Cloud) -> tuple[Facts, ...]:
        if not self.rows:
            return bundled(cloud)
        return tuple(facts for facts in self.rows if _cloud_of(facts) in (cloud, None))


class Export(NamedTuple):
    """What a cloud's APIs say of a region."""

    region: str
    rows: list[Facts]
    # Types left out for want of an on-demand price.
    unpriced: list[str]


def bundled_path(cloud: Cloud) -> Path:
    return _FOLDER / f"{cloud}-{BUNDLED_REGIONS[cloud]}.csv"


@cache
def bundled(cloud: Cloud) -> tuple[Facts, ...]:
    return csv_file.read(bundled_path(cloud)).rows


@cache
def _bundled_note(cloud: Cloud) -> str:
    """The file's first line ends with its date."""
    with bundled_path(cloud).open() as file:
        date = file.readline().split()[-1]
    return f"{_CLOUD_NAMES[cloud]} prices are the bundled on-demand prices of {BUNDLED_REGIONS[cloud]} on {date}."


def load_catalog(path: Path | None) -> Catalog:
    if path is None:
        return Catalog()
    file = csv_file.read(path)
    notes = tuple(f'{path}: the column "{title}" is not used.' for title in file.ignored_columns)
    return Catalog(_with_bundled_facts(file), notes)


def offline_catalog(node_class: NodeClass, catalog: Catalog) -> ClassCatalog:
    """Raises InputError if the class's spec is malformed."""
    cloud: Cloud = "aws" if node_class.class_kind == "EC2NodeClass" else "azure"
    rows = catalog.rows_for(cloud)
    if cloud == "aws":
        built = aws.class_catalog(aws.offline_types(rows, _typed(node_class, EC2NodeClassSpec, _NO_SELECTORS)))
    else:
        typed = AKSNodeClass(metadata=node_class.metadata, spec=_typed(node_class, AKSNodeClassSpec, {}))
        built = azure.class_catalog(azure.offline_types(rows, typed), ())
    notes = [*catalog.notes] if catalog.rows else [_bundled_note(cloud)]
    if not rows:
        notes.append(f"The catalog lists no instance type that an {node_class.class_kind} can launch.")
    if any(facts.spot_usd is None for facts in rows):
        notes.append(_NO_SPOT_PRICES)
    if cloud == "aws" and (cap := node_class.metadata.annotations.get(kops.MAX_SPOT_PRICE)):
        if not re.fullmatch(r"\d*\.?\d+", cap):
            field = f"{node_class.key}: {kops.MAX_SPOT_PRICE}"
            raise InputError(field=field, problem="is not a price", fix='Write dollars an hour, such as "0.25"')
        capped = {name: _without_spot_above(float(cap), each) for name, each in built.instance_types.items()}
        built = msgspec.structs.replace(built, instance_types=capped)
        notes.append(f"{node_class.key} takes no spot offering above ${cap} an hour.")
    return msgspec.structs.replace(built, notes=(*built.notes, *notes))


def _without_spot_above(cap_usd: float, instance_type: InstanceType) -> InstanceType:
    offerings = tuple(
        msgspec.structs.replace(each, available=False) if each.capacity_type == SPOT and each.price > cap_usd else each
        for each in instance_type.offerings
    )
    return msgspec.structs.replace(instance_type, offerings=offerings)


# Selectors are never resolved offline, so a class may come without them.
_NO_SELECTORS: Json = {f"{kind}SelectorTerms": [{}] for kind in ("subnet", "securityGroup", "ami")}


def _typed(node_class: NodeClass, spec_type: type[Spec], defaults: Json) -> Spec:
    try:
        return msgspec.convert(defaults | node_class.spec, spec_type)
    except msgspec.ValidationError as error:
        fix = "Run `headrace validate` on the manifest"
        raise InputError(field=f"{node_class.key}: spec", problem=str(error), fix=fix) from error


def _cloud_of(facts: Facts) -> Cloud | None:
    if facts.name.lower().startswith(("standard_", "basic_")):
        return "azure"
    return "aws" if "." in facts.name else None


def _with_bundled_facts(file: csv_file.CatalogFile) -> tuple[Facts, ...]:
    """A price list need not repeat a known type's network limits, on which its pod count depends."""
    absent = set(csv_file.COLUMNS) - file.columns - {"spot_usd", "instance_store_gb"}
    clouds = {cloud for facts in file.rows if (cloud := _cloud_of(facts))}
    if "enis" in file.columns:
        clouds.discard("aws")
    known = {(each.name, each.vcpus, each.memory_mib): each for cloud in clouds for each in bundled(cloud)}
    return tuple(
        msgspec.structs.replace(facts, **{column: getattr(twin, column) for column in absent})
        if (twin := known.get((facts.name, facts.vcpus, facts.memory_mib)))
        else facts
        for facts in file.rows
    )
