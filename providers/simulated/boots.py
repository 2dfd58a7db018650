"""How long each machine takes to boot."""

from dataclasses import dataclass
from typing import NamedTuple

from headrace.providers.simulated.machine import Machine


class Boot(NamedTuple):
    """Times since the launch. None is never."""

    register_ms: int | None
    ready_ms: int | None


@dataclass
class SlowBoots:
    """Applies to machines with these labels that are launched in this time."""

    boot: Boot
    labels: dict[str, str]
    from_ms: int
    until_ms: int
    # How many more machines it takes. None is all.
    left: int | None = None

    def take(self, machine: Machine) -> bool:
        in_time = self.from_ms <= machine.launched_ms < self.until_ms
        if self.left == 0 or not (in_time and self.labels.items() <= machine.labels.items()):
            return False
        self.left = self.left and self.left - 1
        return True
