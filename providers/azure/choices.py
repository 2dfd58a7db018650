"""Which offerings may serve a claim, best first."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.catalog.azure import REGIONAL_ZONE, ULTRA_SSD
from headrace.core.catalog.azure_sizes import Size
from headrace.core.catalog.types import ClassCatalog, InstanceType, Offering
from headrace.core.quantity import fits, parse_resources
from headrace.core.requirements import ANYTHING, Requirements, first_unmet, requirements_of
from headrace.providers.azure.shortages import Choice


@dataclass(frozen=True)
class Candidate:
    size: Size
    instance_type: InstanceType
    offering: Offering
    labels: dict[str, str]
    is_planned: bool

    @property
    def choice(self) -> Choice:
        return Choice(self.size, self.offering.zone, self.offering.capacity_type)


def claim_requirements(claim: NodeClaim, catalog: ClassCatalog) -> Requirements:
    return requirements_of(claim.spec.requirements, {}, catalog.key_aliases, catalog.value_aliases)


def chosen_labels(instance_type: InstanceType, wanted: Requirements) -> dict[str, str]:
    """Each open label's first allowed value, or its default where none is allowed."""
    return {
        key: next(filter(wanted.get(key, ANYTHING).allows, values), values[0])
        for key, values in instance_type.choices.items()
    }


def allowed_candidates(claim: NodeClaim, catalog: ClassCatalog, sizes: dict[str, Size]) -> list[Candidate]:
    """What the claim's requirements allow: the planned offering, and then the rest by price."""
    wanted = claim_requirements(claim, catalog)
    settled = {*catalog.well_known_keys, *names.WELL_KNOWN} - {names.NODE_POOL}
    rules = {key: rule for key, rule in wanted.items() if key in settled}
    planned = claim.metadata.annotations.get(names.PLANNED_OFFERING, "")
    found = []
    for name, instance_type in catalog.instance_types.items():
        if name not in sizes or not rules.get(names.INSTANCE_TYPE, ANYTHING).allows(name):
            continue
        chosen = chosen_labels(instance_type, wanted)
        for offering in instance_type.offerings:
            labels = instance_type.labels_of(offering) | chosen
            has_disk = chosen[ULTRA_SSD] == "false" or offering.zone in sizes[name].ultra_ssd_zones
            if offering.available and has_disk and first_unmet(rules, labels) is None:
                is_planned = planned == f"{name}/{offering.zone}/{offering.capacity_type}"
                found.append(Candidate(sizes[name], instance_type, offering, labels, is_planned))
    return sorted(found, key=_rank)


def in_order_for(claim: NodeClaim, allowed: list[Candidate]) -> Iterator[Candidate]:
    """Those that hold the claim's requests. A worker that repeats a launch gets the same order."""
    requests = parse_resources(claim.spec.resources.requests)
    for _, tied in groupby(allowed, key=_rank):
        # The checksum spreads claims over zones.
        for candidate in sorted(tied, key=lambda each: zlib.crc32(f"{each.offering.zone}/{claim.name}".encode())):
            # The plan may count on capacity that an overlay adds, which the provider cannot see.
            if candidate.is_planned or fits(requests, candidate.instance_type.allocatable()):
                yield candidate


def _rank(candidate: Candidate) -> tuple[bool, float, bool, bool, str]:
    offering = candidate.offering
    on_demand, regional = offering.capacity_type != names.SPOT, offering.zone == REGIONAL_ZONE
    return not candidate.is_planned, offering.price, on_demand, regional, candidate.size.name
