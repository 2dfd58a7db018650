"""`headrace plan` on every scenario, judged by a checker that shares no code with it."""

import csv
import json
import subprocess
import sys

import pytest

SCENARIOS = (
    "services-60 services-2k multi-arch-2k training-2k serving-2k distinct-3k five-way-5k services-20k services-150k"
)
MOST_OVER_BOUND = {"five-way-5k": 1.06, "training-2k": 1.06, "services-60": 1.08, "serving-2k": 1.19}


def test_no_scenario_is_left_out(shared):
    assert {file.stem for file in shared.glob("scenarios/*.yaml")} == set(SCENARIOS.split())


@pytest.mark.parametrize("name", SCENARIOS.split())
def test_the_plan_breaks_no_rule_and_is_near_the_bound(shared, run_headrace, tmp_path, name):
    scenario, plan = shared / "scenarios" / f"{name}.yaml", tmp_path / "plan.json"
    catalog = shared / "data" / "aws-us-east-1.csv"
    plan.write_text(run_headrace("plan", "-f", scenario, "--catalog", catalog, "-o", "json").stdout)
    command = [sys.executable, shared / "tools" / "check_plan.py", scenario, plan]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    with open(shared / "scenarios" / "baseline.csv") as file:
        (bound,) = (float(row["lower_bound_usd"]) for row in csv.DictReader(file) if row["scenario"] == name)
    result = json.loads(plan.read_text())
    assert 0.99 * bound <= result["lowerBound"] <= result["hourlyCost"] <= MOST_OVER_BOUND.get(name, 1.03) * bound
