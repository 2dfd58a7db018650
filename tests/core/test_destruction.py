import re
from pathlib import Path

from headrace import core
from headrace.core.records.causes import PASSES, Cause, Protection

ROOT = Path(core.__file__).parent


def test_only_the_guard_asks_for_anything_to_be_destroyed():
    asks = re.compile(r"(?<!class )\b(Evict|Delete|Terminate)\(")
    askers = [path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.py") if asks.search(path.read_text())]
    assert askers == ["controllers/shared/destruction.py"]


def test_only_a_deadline_or_repair_passes_a_budget_and_nothing_passes_ownership():
    assert PASSES.keys() == set(Cause)
    assert {cause for cause, passed in PASSES.items() if Protection.PDB in passed} == {Cause.DEADLINE, Cause.REPAIR}
    assert not any(Protection.OWNERSHIP in passed for passed in PASSES.values())
