"""Which offerings may serve the claims of one launch. Each cloud ranks them in its own way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.core.api.overlay import FIXED_RESOURCES
from headrace.core.base.quantity import Resources, fits, max_into, parse_resources
from headrace.core.model.hosts import planned_offering
from headrace.core.model.offerings import ClassCatalog, InstanceType, Offering
from headrace.core.model.requirements import ANYTHING, Requirements, first_unmet, requirements_of


class Offer(NamedTuple):
    type: InstanceType
    offering: Offering
    # What its node would carry.
    labels: dict[str, str]
    is_planned: bool


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What the claims of one launch ask for."""

    requirements: Requirements
    requests: Resources
    # Instance type, zone and capacity type.
    planned: tuple[str, str, str] | None = None
    counts_on_overlay: bool = False
    min_values_relaxed: bool = False

    @classmethod
    def of(
        cls,
        claims: Sequence[NodeClaim],
        key_aliases: Mapping[str, str],
        value_aliases: Mapping[str, Mapping[str, str]] = {},
    ) -> Self:
        requests: Resources = {}
        for claim in claims:
            max_into(requests, parse_resources(claim.spec.resources.requests))
        first, annotations = claims[0], claims[0].metadata.annotations
        return cls(
            requirements=requirements_of(first.spec.requirements, first.metadata.labels, key_aliases, value_aliases),
            requests=requests,
            planned=planned_offering(first),
            counts_on_overlay=names.CAPACITY_OVERLAY_APPLIED in annotations,
            min_values_relaxed=annotations.get(names.MIN_VALUES_RELAXED) == "true",
        )

    def offers(self, catalog: ClassCatalog) -> Iterator[Offer]:
        """Those that are available, meet the requirements and hold the requests, in the catalog's order."""
        # Any other key is a label of the user's own, which does not depend on the machine.
        settled = {*names.WELL_KNOWN, *catalog.well_known_keys} - {names.NODE_POOL}
        wanted = {key: each for key, each in self.requirements.items() if key in settled}
        by_name = wanted.get(names.INSTANCE_TYPE, ANYTHING)
        types = [each for each in catalog.instance_types.values() if by_name.allows(each.name)]
        requests = self._visible_requests(types)
        for each in types:
            # A plan may know from running nodes that its type holds more than the catalog predicts.
            is_planned_type = self.planned is not None and self.planned[0] == each.name
            if not is_planned_type and any(map(requests.get, each.withheld(self.requirements))):
                continue
            chosen = self.chosen_labels(each)
            for offering in each.offerings:
                if offering.available and (is_planned_type or fits(requests, each.allocatable(offering))):
                    labels = each.labels_of(offering) | chosen
                    if first_unmet(wanted, labels) is None:
                        is_planned = self.planned == (each.name, offering.zone, offering.capacity_type)
                        yield Offer(each, offering, labels, is_planned)

    def chosen_labels(self, instance_type: InstanceType) -> dict[str, str]:
        """For each label that the launch chooses, its first allowed value, or its default where none is allowed."""
        return {
            key: next(filter(self.requirements.get(key, ANYTHING).allows, values), values[0])
            for key, values in instance_type.choices.items()
        }

    def _visible_requests(self, types: Sequence[InstanceType]) -> Resources:
        """A plan may count on resources that the cloud cannot see, and has then narrowed the types for them."""
        if not (self.planned or self.counts_on_overlay):
            return self.requests
        visible = set(FIXED_RESOURCES).union(*(each.capacity for each in types if not self.counts_on_overlay))
        return {resource: amount for resource, amount in self.requests.items() if resource in visible}
