"""Which offerings may serve a claim, best first."""

import zlib
from dataclasses import dataclass

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.catalog.azure import REGIONAL_ZONE, ULTRA_SSD
from headrace.core.catalog.azure_sizes import Size
from headrace.core.catalog.types import ClassCatalog, InstanceType, Offering
from headrace.core.quantity import fits, parse_resources
from headrace.core.requirements import ANYTHING, Requirements, requirements_of
from headrace.providers.azure.shortages import Choice


@dataclass(frozen=True)
class Candidate:
    size: Size
    instance_type: InstanceType
    offering: Offering
    labels: dict[str, str]

    @property
    def choice(self) -> Choice:
        return Choice(self.size, self.offering.zone, self.offering.capacity_type)

    @property
    def key(self) -> str:
        return f"{self.size.name}/{self.offering.zone}/{self.offering.capacity_type}"


def claim_requirements(claim: NodeClaim, catalog: ClassCatalog) -> Requirements:
    return requirements_of(claim.spec.requirements, {}, catalog.key_aliases, catalog.value_aliases)


def chosen_labels(instance_type: InstanceType, wanted: Requirements) -> dict[str, str]:
    """Each open label's first allowed value, or its default where none is allowed."""
    return {
        key: next(filter(wanted.get(key, ANYTHING).allows, values), values[0])
        for key, values in instance_type.choices.items()
    }


def candidates(claim: NodeClaim, catalog: ClassCatalog, sizes: dict[str, Size]) -> list[Candidate]:
    """The order depends on nothing but the arguments, so a worker that repeats a launch repeats its request."""
    wanted, requests = claim_requirements(claim, catalog), parse_resources(claim.spec.resources.requests)
    settled = {*catalog.well_known_keys, *names.WELL_KNOWN} - {names.NODE_POOL}
    planned = claim.metadata.annotations.get(names.PLANNED_OFFERING, "")
    found = []
    for name, instance_type in catalog.instance_types.items():
        if name not in sizes or not wanted.get(names.INSTANCE_TYPE, ANYTHING).allows(name):
            continue
        # The plan may count on capacity that an overlay adds, which the provider cannot see.
        if not (planned.startswith(f"{name}/") or fits(requests, instance_type.allocatable())):
            continue
        for offering in instance_type.offerings:
            labels = instance_type.labels_of(offering) | chosen_labels(instance_type, wanted)
            allowed = all(rule.allows(labels.get(key)) for key, rule in wanted.items() if key in settled)
            has_disk = labels[ULTRA_SSD] == "false" or offering.zone in sizes[name].ultra_ssd_zones
            if offering.available and allowed and has_disk:
                found.append(Candidate(sizes[name], instance_type, offering, labels))
    return sorted(found, key=lambda candidate: (candidate.key != planned, *_rank(candidate, claim.name)))


def _rank(candidate: Candidate, claim_name: str) -> tuple[float, bool, bool, str, int]:
    offering = candidate.offering
    # The checksum spreads claims over zones.
    spread = zlib.crc32(f"{offering.zone}/{claim_name}".encode())
    on_demand, regional = offering.capacity_type != names.SPOT, offering.zone == REGIONAL_ZONE
    return offering.price, on_demand, regional, candidate.size.name, spread
