"""Turns the objects of one listing, and of the watch that follows it, into changes. A repeat gives None.

Most updates, such as a node's heartbeat or a container's restart, change nothing that is kept.
"""

from typing import Protocol

import msgspec

from headrace.core.api.kinds import KubeObject
from headrace.core.api.meta import ObjectRef
from headrace.core.api.pod import Pod
from headrace.core.changes import Change, ObjectGone, ObjectRejected, ObjectSeen, PodSeen
from headrace.core.pods import class_id_of, classify, row_of
from headrace.providers.kubernetes.trim import trim

_encode = msgspec.msgpack.Encoder().encode


class Reporter(Protocol):
    def seen(self, item: KubeObject) -> Change | None:
        """Takes an object that has not been trimmed. One that makes no sense raises, and changes nothing here."""

    def rejected(self, ref: ObjectRef, problem: str) -> Change | None: ...

    def gone(self, ref: ObjectRef) -> Change: ...


class ObjectReporter:
    def __init__(self) -> None:
        # By UID.
        self._fingerprints: dict[str, int] = {}

    def seen(self, item: KubeObject) -> Change | None:
        return self._unless_repeated(ObjectSeen(trim(item)), item.metadata.uid)

    def rejected(self, ref: ObjectRef, problem: str) -> Change | None:
        return self._unless_repeated(ObjectRejected(ref, problem), ref.uid)

    def gone(self, ref: ObjectRef) -> Change:
        self._fingerprints.pop(ref.uid, None)
        return ObjectGone(ref)

    def _unless_repeated(self, change: Change, uid: str) -> Change | None:
        fingerprint = hash(_encode(change))
        if self._fingerprints.get(uid) == fingerprint:
            return None
        self._fingerprints[uid] = fingerprint
        return change


class PodReporter:
    """Reports a pod as its row, and a class only when no other pod has it. The fold keeps a class while a pod does."""

    def __init__(self) -> None:
        # By key, as the fold has them: each pod's class id, and the fingerprint of what was last said of it.
        self._pods: dict[str, tuple[str, int]] = {}
        self._pods_by_class: dict[str, int] = {}

    def seen(self, item: KubeObject) -> Change | None:
        assert isinstance(item, Pod)
        if item.finished:
            return self.gone(item.ref) if item.key in self._pods else None
        class_id = class_id_of(item)
        row = row_of(item, class_id)
        last, entry = self._pods.get(row.key), (class_id, hash(row))
        if last == entry:
            return None
        change = PodSeen(row, None if class_id in self._pods_by_class else classify(item, {}))
        self._pods[row.key] = entry
        if last is None or last[0] != class_id:
            self._pods_by_class[class_id] = self._pods_by_class.get(class_id, 0) + 1
            self._leave_class(last)
        return change

    def rejected(self, ref: ObjectRef, problem: str) -> Change | None:
        last = self._pods.get(ref.key)
        self._pods[ref.key] = entry = last[0] if last else "", hash(problem)
        return None if last == entry else ObjectRejected(ref, problem)

    def gone(self, ref: ObjectRef) -> Change:
        self._leave_class(self._pods.pop(ref.key, None))
        return ObjectGone(ref)

    def _leave_class(self, entry: tuple[str, int] | None) -> None:
        if entry and (others := self._pods_by_class.pop(entry[0], 1) - 1):
            self._pods_by_class[entry[0]] = others
