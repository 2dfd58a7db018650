"""The placer proposes nodes for pending pods, by `core/placement`. In shadow mode it only says what it would do."""

from headrace.agents.planners import Planner


class Placer(Planner):
    answers = ("placer", "shadow")
