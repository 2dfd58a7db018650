"""The topics of one cluster, and how long each keeps its records."""

import re
from enum import StrEnum

from headrace.core.base.errors import InputError

HOUR_MS = 3_600_000
DEFAULT_RETENTION_MS = 7 * 24 * HOUR_MS
COSTS_RETENTION_MS = 400 * 24 * HOUR_MS
_LONGEST_CLUSTER_NAME = 200


class Topic(StrEnum):
    PODS = "pods"
    NODES = "nodes"
    OBJECTS = "objects"
    CLOUD = "cloud"
    CONTROL = "control"  # Ticks, proposals and settings.
    JOURNAL = "journal"
    BATCHES = "batches"
    DECISIONS = "decisions"
    COMMANDS = "commands"
    COSTS = "costs"  # Hourly roll-ups, which outlive the journal.
    DEAD_LETTERS = "dead-letters"
    STATE = "state-changelog"
    ARCHIVE = "archive"  # Older checkpoints, from which a replay can start.
    IDENTITY = "identity"

    @property
    def compacted(self) -> bool:
        return self in (Topic.STATE, Topic.IDENTITY)

    def retention_ms(self, history_ms: int) -> int | None:
        """How long records stay, given how much history is wanted. None means until they are overwritten."""
        if self.compacted:
            return None
        if self is Topic.COSTS:
            return max(COSTS_RETENTION_MS, history_ms)
        # The journal repeats every input, so those need only outlast a restart.
        return min(HOUR_MS, history_ms) if self in INPUTS else history_ms


INPUTS = (Topic.PODS, Topic.NODES, Topic.OBJECTS, Topic.CLOUD, Topic.CONTROL)


def group_name(cluster_name: str) -> str:
    """The cluster's consumer group, which is also the prefix of its topics."""
    if not re.fullmatch(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{_LONGEST_CLUSTER_NAME - 1}}}", cluster_name):
        raise InputError(
            field="--cluster-name",
            problem=f"{cluster_name!r} cannot name a topic",
            fix=f"Use up to {_LONGEST_CLUSTER_NAME} letters, digits, dots, dashes and underscores",
        )
    return f"headrace.{cluster_name}"
