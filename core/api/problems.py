"""What a check of one object reports."""

from msgspec import Struct


class Problem(Struct, frozen=True):
    """A broken rule. `field` is a path such as `spec.taints[0].key`; `problem` and `fix` have no full stop."""

    field: str
    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}. {self.fix}."
