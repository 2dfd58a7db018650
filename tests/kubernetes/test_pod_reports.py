"""What the watch says of pods, and that the fold can always make sense of it."""

import random

import msgspec
import pytest

from headrace.core.api.pod import Pod
from headrace.core.changes import EpochOpened, JournalRecord, ListingEnded, ListingStarted, ObjectGone, Position
from headrace.core.fold import fold
from headrace.core.pods import classify, row_of
from headrace.core.settings import Settings
from headrace.core.state import State
from headrace.core.times import HOUR_MS
from headrace.providers.kubernetes.reporters import PodReporter


def pod(name, *, cpu="1", node="", phase="Pending", uid="1", message=""):
    spec = {"nodeName": node, "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}
    status = {"phase": phase, "conditions": [{"type": "PodScheduled", "status": str(bool(node)), "message": message}]}
    metadata = {"name": name, "namespace": "default", "uid": f"{name}-{uid}"}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Pod)


def test_a_class_comes_with_its_first_pod_and_again_after_its_last():
    reporter = PodReporter()
    assert reporter.seen(pod("a")).pod_class.requests["cpu"] == 1000
    assert reporter.seen(pod("a", message="reworded")) is None
    assert reporter.seen(pod("b")).pod_class is None
    assert reporter.seen(pod("a", phase="Failed")) == ObjectGone(pod("a").ref)
    assert reporter.seen(pod("a", phase="Failed")) is None
    assert reporter.seen(pod("c")).pod_class is None
    reporter.gone(pod("b").ref)
    reporter.gone(pod("c").ref)
    assert reporter.seen(pod("d")).pod_class


@pytest.mark.parametrize("seed", range(5))
def test_the_fold_ends_up_with_every_pod_though_it_sweeps_classes_after_each_record(seed):
    rng, state, reporter, live = random.Random(seed), State(), PodReporter(), {}

    def apply(*changes):
        position = Position(1, state.position.sequence + 1)
        record = JournalRecord(position, position.sequence * HOUR_MS, tuple(filter(None, changes)))
        assert fold(state, record).faults == []

    apply(EpochOpened("uid", "", "", Settings(), ("Pod",)), ListingStarted("Pod"), ListingEnded("Pod"))
    for _ in range(300):
        name, dice = rng.choice("abcd"), rng.random()
        item = pod(name, cpu=rng.choice("123"), node=rng.choice(["", "n"]), uid=rng.choice("12"))
        if dice < 0.6:
            live[name] = item
            apply(reporter.seen(item))
        elif dice < 0.75:
            live.pop(name, None)
            apply(reporter.seen(pod(name, phase="Succeeded")) if dice < 0.7 else reporter.gone(item.ref))
        elif dice < 0.95:
            with pytest.raises(ValueError, match="plenty"):
                reporter.seen(pod(name, cpu="plenty"))
            apply(reporter.rejected(item.ref, "plenty is no quantity"))
        else:
            reporter = PodReporter()
            live.pop(name, None)
            apply(ListingStarted("Pod"), *map(reporter.seen, live.values()), ListingEnded("Pod"))
        classes = {each.key: classify(each, {}) for each in live.values()}
        assert state.pods == {each.key: row_of(each, classes[each.key].id) for each in live.values()}
        assert state.cluster.classes == {each.id: each for each in classes.values()}
