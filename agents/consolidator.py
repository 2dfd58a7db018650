"""The consolidator proposes moves off empty, costly and drifted nodes, by `core/disruption/consolidator.py`."""

from headrace.agents.planners import Planner


class Consolidator(Planner):
    answers = ("consolidator",)
