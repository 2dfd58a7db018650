"""Describes launched machines as their NodeClaims will record them."""

import logging
from collections.abc import Sequence
from functools import partial

import msgspec

from headrace.core.api import labels as names
from headrace.core.base.times import MINUTE_MS
from headrace.core.clouds.aws import instance_types as aws
from headrace.core.clouds.aws.node_class import GROUP, EC2NodeClass
from headrace.core.model.instances import Instance
from headrace.providers.aws.account import Account
from headrace.providers.aws.api import AwsError
from headrace.providers.aws.inventory import reservation_labels
from headrace.providers.aws.machines import Machine
from headrace.providers.cache import Cache

log = logging.getLogger(__name__)

PROFILE_ANNOTATION = f"{GROUP}/instance-profile-name"


class Receipts:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._spot_prices: Cache[dict[tuple[str, str], float]] = Cache(account.now_ms)

    async def instances(self, machines: Sequence[Machine], node_class: EC2NodeClass) -> tuple[Instance, ...]:
        await self._account.inventory.ready()
        annotations = await self._account.hash_annotations(node_class)
        annotations[PROFILE_ANNOTATION] = node_class.status.instance_profile or ""
        return tuple([await self._instance(machine, node_class, annotations) for machine in machines])

    async def _instance(self, machine: Machine, node_class: EC2NodeClass, annotations: dict[str, str]) -> Instance:
        kind = self._account.inventory.instance_type(machine.instance_type, node_class)
        attached = [resource for resource in kind.capacity if resource != aws.EFA or machine.has_efa]
        allocatable = kind.allocatable()
        return msgspec.structs.replace(
            machine.summary(),
            image_id=machine.image_id,
            labels=kind.labels | self._offering_labels(machine, node_class),
            annotations=annotations,
            capacity={resource: kind.capacity[resource] for resource in attached},
            allocatable={resource: allocatable[resource] for resource in attached},
            price=await self._price(machine),
        )

    def _offering_labels(self, machine: Machine, node_class: EC2NodeClass) -> dict[str, str]:
        labels = {
            names.ZONE: machine.zone,
            names.CAPACITY_TYPE: machine.capacity_type,
            aws.ZONE_ID: self._account.zone_ids.get(machine.zone),
            aws.TENANCY: machine.tenancy,
            aws.PLACEMENT_GROUP: machine.placement_group_id,
            aws.PARTITION: machine.partition,
            aws.RESERVATION_ID: machine.reservation_id,
        }
        for reservation in node_class.status.capacity_reservations:
            if reservation.id == machine.reservation_id:
                labels |= reservation_labels(reservation)
        return {key: str(value) for key, value in labels.items() if value}

    async def _price(self, machine: Machine) -> float | None:
        prices, name = self._account.inventory.prices, machine.instance_type
        if machine.capacity_type != names.SPOT:
            return prices.on_demand(name)
        # The catalog's spot prices may be 12 hours old.
        current = await self._spot_prices.get(name, 5 * MINUTE_MS, partial(self._current_spot, name))
        return current.get((name, machine.zone)) or prices.spot(name, machine.zone)

    async def _current_spot(self, name: str) -> dict[tuple[str, str], float]:
        try:
            return await self._account.inventory.prices.current_spot(self._account.now_ms(), name)
        except AwsError as error:
            log.warning("Cannot read the current spot price of %s, so the last one is recorded: %s", name, error)
            return {}
