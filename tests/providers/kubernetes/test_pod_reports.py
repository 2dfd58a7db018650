"""What the watch says of pods, and that the fold can always make sense of it."""

import itertools
import random

import msgspec
import pytest

from headrace.core.base.times import HOUR_MS
from headrace.core.engine.fold import fold
from headrace.core.model.pods import POD_ANNOTATIONS, classify, row_of
from headrace.core.model.settings import Settings
from headrace.core.records.changes import EpochOpened, JournalRecord, ListingEnded, ListingStarted, ObjectGone, Position
from headrace.core.state.state import State
from headrace.providers.kubernetes.fast_pod_decode import decode_fast
from headrace.providers.kubernetes.reporters import PodReporter
from headrace.providers.kubernetes.trim import read_object


def pod(name, *, cpu="1", node="", phase="Pending", uid="1", message=""):
    spec = {"nodeName": node, "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}
    status = {"phase": phase, "conditions": [{"type": "PodScheduled", "status": str(bool(node)), "message": message}]}
    metadata = {"name": name, "namespace": "default", "uid": f"{name}-{uid}"}
    return msgspec.json.encode({"metadata": metadata, "spec": spec, "status": status})


def read(raw):
    return read_object("Pod", raw)


def sized(cpu):
    return {"requests": {"cpu": cpu}}


def pinned(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


# Values that a field may take instead of its plain one.
VARIANTS = {
    "metadata.namespace": ["other"],
    "metadata.labels": [{"app": "a"}, {"app": "b"}, None],
    "metadata.annotations": [{"unread": "1"}, *({key: text} for key in POD_ANNOTATIONS for text in ("1", "2"))],
    "metadata.ownerReferences": [[{"kind": kind, "name": "a"}] for kind in ("DaemonSet", "ReplicaSet")],
    "metadata.creationTimestamp": ["2026-01-01T00:00:00Z"],
    "metadata.deletionTimestamp": ["2026-01-03T00:00:00Z"],
    "spec.nodeName": ["a", "b"],
    "spec.affinity": [pinned("a"), pinned("b")],
    "spec.priority": [5],
    "spec.resources": [sized("2")],
    "spec.fromTheFuture": [True],
    "status.resources": [sized("3")],
    "spec.containers": [[{"name": "main", "resources": sized("1"), "ports": [{"hostPort": 80}]}]],
    "spec.initContainers": [[{"name": "side", "resources": sized("1"), "restartPolicy": "Always"}]],
    "spec.volumes": [
        [{"name": "v"} | each] for each in ({}, {"ephemeral": {}}, {"persistentVolumeClaim": {"claimName": "c"}})
    ],
    "status.startTime": ["2026-01-02T00:00:00Z"],
    "status.nominatedNodeName": ["a"],
    "status.containerStatuses": [[{"name": "main", "resources": sized(cpu)}] for cpu in ("500m", "1", "2")],
    "status.initContainerStatuses": [[{"name": "side", "resources": sized("3")}]],
    "status.conditions": [
        [{"type": kind, "status": status, "reason": reason}]
        for kind, reason in (("Ready", ""), ("PodScheduled", "Unschedulable"), ("PodResizePending", "Infeasible"))
        for status in ("True", "False")
    ],
}


def test_fast_decoding_gives_the_row_that_reading_the_whole_pod_gives():
    reporter, decoded = PodReporter(), 0
    choices = [(path.split("."), value) for path, values in VARIANTS.items() for value in values]
    for index, variants in enumerate(itertools.product(choices, repeat=2)):
        body = msgspec.json.decode(pod(f"pod-{index}"))
        for (part, field), value in variants:
            body[part][field] = value
        raw = msgspec.json.encode(body)
        assert reporter.seen(raw).row == row_of(read(raw), classify(read(raw), {}).id), variants
        decoded += decode_fast(raw, {}) is not None
    assert decoded > index / 2


def test_a_class_comes_with_its_first_pod_and_again_after_its_last():
    reporter = PodReporter()
    assert reporter.seen(pod("a")).pod_class.requests["cpu"] == 1000
    assert reporter.seen(pod("a", message="reworded")) is None
    assert reporter.seen(pod("b")).pod_class is None
    assert reporter.seen(pod("a", phase="Failed")) == ObjectGone(read(pod("a")).ref)
    assert reporter.seen(pod("a", phase="Failed")) is None
    assert reporter.seen(pod("c")).pod_class is None
    reporter.gone(read(pod("b")).ref)
    reporter.gone(read(pod("c")).ref)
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
            apply(reporter.seen(pod(name, phase="Succeeded")) if dice < 0.7 else reporter.gone(read(item).ref))
        elif dice < 0.95:
            with pytest.raises(ValueError, match="plenty"):
                reporter.seen(pod(name, cpu="plenty"))
            apply(reporter.rejected(read(item).ref, "plenty is no quantity"))
        else:
            reporter = PodReporter()
            live.pop(name, None)
            apply(ListingStarted("Pod"), *map(reporter.seen, live.values()), ListingEnded("Pod"))
        pods = [read(each) for each in live.values()]
        classes = {each.key: classify(each, {}) for each in pods}
        assert state.pods == {each.key: row_of(each, classes[each.key].id) for each in pods}
        assert state.cluster.classes == {each.id: each for each in classes.values()}
