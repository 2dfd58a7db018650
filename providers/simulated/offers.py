"""Which offerings a claim may get, best first."""

from collections.abc import Iterator
from typing import NamedTuple

from headrace.core import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.overlay import FIXED_RESOURCES
from headrace.core.catalog.types import ClassCatalog, InstanceType, Offering
from headrace.core.quantity import fits, parse_resources
from headrace.core.requirements import ANYTHING, first_unmet, requirements_of

_CAPACITY_ORDER = (names.RESERVED, names.SPOT, names.ON_DEMAND)


class Offer(NamedTuple):
    instance_type: InstanceType
    offering: Offering
    labels: dict[str, str]

    @property
    def name(self) -> str:
        return f"{self.instance_type.name}/{self.offering.zone}/{self.offering.capacity_type}"


def offers_for(claim: NodeClaim, catalog: ClassCatalog) -> list[Offer]:
    """The planned offering leads. After it, as in the clouds, spot comes before on-demand, and then price decides."""
    planned = claim.metadata.annotations.get(names.PLANNED_OFFERING)

    def rank(offer: Offer) -> tuple[bool, int, float]:
        return offer.name != planned, _CAPACITY_ORDER.index(offer.offering.capacity_type), offer.offering.price

    return sorted(_allowed(claim, catalog), key=rank)


def _allowed(claim: NodeClaim, catalog: ClassCatalog) -> Iterator[Offer]:
    wanted = requirements_of(claim.spec.requirements, {}, catalog.key_aliases, catalog.value_aliases)
    # Any other key is a label of the user's own, which does not depend on the machine.
    settled = {key: each for key, each in wanted.items() if key in names.WELL_KNOWN or key in catalog.well_known_keys}
    requests = parse_resources(claim.spec.resources.requests)
    if names.CAPACITY_OVERLAY_APPLIED in claim.metadata.annotations:
        # The plan counts on resources that the cloud cannot see, and has narrowed the types for them.
        requests = {name: amount for name, amount in requests.items() if name in FIXED_RESOURCES}
    for name, instance_type in catalog.instance_types.items():
        if not wanted.get(names.INSTANCE_TYPE, ANYTHING).allows(name):
            continue
        chosen = {
            key: next(filter(wanted.get(key, ANYTHING).allows, values), values[0])
            for key, values in instance_type.choices.items()
        }
        for offering in instance_type.offerings:
            labels = instance_type.labels_of(offering) | chosen
            if (
                offering.available
                and first_unmet(settled, claim.metadata.labels | labels) is None
                and fits(requests, instance_type.allocatable(offering))
            ):
                yield Offer(instance_type, offering, labels)
