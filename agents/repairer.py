"""The repairer proposes to replace unhealthy nodes, by `core/disruption/repairer.py`."""

from headrace.agents.planners import Planner


class Repairer(Planner):
    answers = ("repairer",)
