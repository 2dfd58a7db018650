import asyncio
from unittest.mock import ANY

import pytest
from msgspec.structs import replace

from headrace.core.api.labels import DECISION, DISRUPTED_TAINT, HELD_UNTIL, TERMINATION_FINALIZER, UNREGISTERED_TAINT
from headrace.core.api.meta import Condition, ObjectRef, OwnerReference, Taint
from headrace.core.base.times import format_time
from headrace.core.records.changes import BindFinished, CommandFailed
from headrace.core.records.commands import Bind, Create, Delete, Edit, EmitEvent, Evict, Order, Precondition
from headrace.providers.kubernetes.client import connect
from headrace.providers.kubernetes.writer import KubeWriter
from tests.providers.kubernetes.objects import POD_SPEC, Intercepted, create

NOW_MS = 1_800_000_000_000
HELD = {"metadata": {"annotations": {HELD_UNTIL: "soon"}}, "spec": {"unschedulable": True}}


async def execute(api, command, *, now_ms=NOW_MS, **options):
    return await KubeWriter(api, lambda: now_ms, **options).execute(Order("key", 1, NOW_MS + 60_000, command))


async def version(api, ref):
    return (await api.get(ref))["metadata"]["resourceVersion"]


async def test_an_edit_changes_only_what_it_names_and_only_once(api, unique):
    taints = [{"key": UNREGISTERED_TAINT.key, "effect": "NoExecute"}, {"key": "theirs", "effect": "NoSchedule"}]
    metadata = {"labels": {"theirs": "1", "old": "1"}, "finalizers": ["example.com/theirs"]}
    node = await create(api, "Node", unique, metadata=metadata, spec={"taints": taints})
    edit = Edit(
        ref=node,
        labels={"new": "1", "old": None},
        annotations={HELD_UNTIL: "soon"},
        add_finalizers=(TERMINATION_FINALIZER,),
        add_owner=OwnerReference(api_version="karpenter.sh/v1", kind="NodeClaim", name="claim", uid="1"),
        add_taints=(DISRUPTED_TAINT,),
        remove_taints=(UNREGISTERED_TAINT,),
        spec={"unschedulable": True},
    )

    assert await execute(api, edit) == []
    live = await api.get(node)
    assert live["metadata"]["labels"] == {"theirs": "1", "new": "1"}
    assert live["metadata"]["finalizers"] == ["example.com/theirs", TERMINATION_FINALIZER]
    assert [owner["name"] for owner in live["metadata"]["ownerReferences"]] == ["claim"]
    assert {t["key"] for t in live["spec"]["taints"]} == {"theirs", "node.kubernetes.io/not-ready", DISRUPTED_TAINT.key}
    assert live["spec"]["unschedulable"]
    assert await execute(Intercepted(api, patch=None), edit) == []


async def test_a_write_between_the_read_and_the_patch_is_kept(api, unique):
    node = await create(api, "Node", unique)
    rivals = [{"spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]}}]

    async def patch(ref, *arguments):
        if rivals:
            await api.patch(ref, rivals.pop())
        return await api.patch(ref, *arguments)

    assert await execute(Intercepted(api, patch=patch), Edit(ref=node, add_taints=(DISRUPTED_TAINT,))) == []
    assert [taint["key"] for taint in (await api.get(node))["spec"]["taints"]] == ["theirs", DISRUPTED_TAINT.key]


async def test_edits_side_by_side_lose_nothing(api, unique):
    node = await create(api, "Node", unique)
    edits = [Edit(ref=node, add_taints=(Taint(key=f"t{n}", effect="NoSchedule"),)) for n in range(5)]

    assert await asyncio.gather(*(execute(api, edit) for edit in edits)) == [[]] * 5
    assert {taint["key"] for taint in (await api.get(node))["spec"]["taints"]} >= {f"t{n}" for n in range(5)}


@pytest.mark.parametrize(
    ("other", "when"),
    [
        ({"uid": "an-earlier-node"}, Precondition()),
        ({"name": "missing"}, Precondition()),
        ({}, Precondition(annotations={HELD_UNTIL: "later"})),
        ({}, Precondition(annotations={HELD_UNTIL: None})),
        ({}, Precondition(labels={"absent": "1"})),
        ({}, Precondition(unschedulable=False)),
    ],
)
async def test_an_edit_whose_precondition_fails_does_nothing(api, unique, other, when):
    node = await create(api, "Node", unique, **HELD)
    before = await version(api, node)
    edit = Edit(ref=replace(node, **other), when=when, labels={"a": "b"}, status={"phase": "Running"})

    assert await execute(api, edit) == []
    assert await version(api, node) == before


async def test_a_condition_keeps_its_time_until_its_status_changes(api, unique):
    claim = await create(api, "NodeClaim", unique, spec={})

    async def conditions_after(now_ms, **fields):
        assert await execute(api, Edit(ref=claim, **fields), now_ms=now_ms) == []
        held = (await api.get(claim))["status"]["conditions"]
        return {c["type"]: (c["reason"], c["lastTransitionTime"], c["observedGeneration"]) for c in held}

    launched, ready = Condition(type="Launched", status="Unknown"), Condition(type="Ready", status="Unknown")
    once = {"when": Precondition(annotations={"first": None}), "annotations": {"first": "1"}}
    await conditions_after(1000, conditions=(launched, ready), status={"providerID": "p"}, **once)
    assert await conditions_after(
        2000, conditions=(replace(launched, status="True"), replace(ready, reason="Why"))
    ) == {
        "Launched": ("Launched", format_time(2000), 1),
        "Ready": ("Why", format_time(1000), 1),
    }
    assert list(await conditions_after(3000, remove_conditions=("Ready",))) == ["Launched"]
    assert (await api.get(claim))["status"]["providerID"] == "p"


async def test_a_claim_is_created_deleted_and_finalized_under_redelivery(api, unique):
    metadata = {"name": unique, "finalizers": [TERMINATION_FINALIZER]}
    ref = ObjectRef("NodeClaim", unique)
    for _ in range(2):
        body = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata}
        assert await execute(api, Create(ref=ref, body=body)) == []
    assert await execute(api, Delete(ref=replace(ref, uid="an-earlier-claim"))) == []
    assert "deletionTimestamp" not in (await api.get(ref))["metadata"]

    release = Edit(ref=ref, remove_finalizers=(TERMINATION_FINALIZER,), status={"nodeName": "n"})
    for command in [Delete(ref=ref), Edit(ref=ref, add_finalizers=("example.com/late",)), release] * 2:
        assert await execute(api, command) == []
    assert await api.get(ref) is None


async def test_an_eviction_respects_budgets_and_uids(api, unique):
    pod = await create(api, "Pod", "db", unique, spec=POD_SPEC | {"nodeName": "n"})
    await api.patch(
        pod, {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}, "status"
    )
    budget = await create(api, "PodDisruptionBudget", "db", unique, spec={"minAvailable": 1, "selector": {}})

    [refusal] = await execute(api, Evict(ref=pod))
    assert (refusal.key, refusal.status) == ("key", 429)

    await api.delete(budget)
    assert await execute(api, Evict(ref=replace(pod, uid="an-earlier-pod"))) == []
    assert "deletionTimestamp" not in (await api.get(pod))["metadata"]
    assert await execute(api, Evict(ref=pod)) == []
    assert await execute(api, Evict(ref=replace(pod, name="missing"))) == []
    assert await execute(api, Delete(ref=pod, grace_seconds=7)) == []
    assert (await api.get(pod))["metadata"]["deletionGracePeriodSeconds"] == 7


async def test_pods_are_bound_by_uid(api, unique):
    node = await create(api, "Node", unique, **HELD)
    pods = [await create(api, "Pod", f"web-{n}", unique, spec=POD_SPEC) for n in range(20)]
    taken = await create(api, "Pod", "taken", unique, spec=POD_SPEC | {"nodeName": "elsewhere"})
    successor = await create(api, "Pod", "successor", unique, spec=POD_SPEC)
    bind = Bind(ref=node, pods=(taken, replace(successor, uid="earlier"), replace(taken, name="missing"), *pods))
    failed = {taken.key: 409, successor.key: 409, f"{unique}/missing": 404}

    for _ in range(2):
        assert await execute(api, bind) == [BindFinished(unique, failed, 'pods "missing" not found')]
    assert {(await api.get(pod))["spec"]["nodeName"] for pod in pods} == {unique}
    assert "nodeName" not in (await api.get(successor))["spec"]


@pytest.mark.parametrize("half", ["metadata", "spec"])
async def test_nothing_is_bound_to_a_node_that_is_not_held(api, unique, half):
    node = await create(api, "Node", unique, **{half: HELD[half]})
    pod = await create(api, "Pod", "web", unique, spec=POD_SPEC)

    assert await execute(api, Bind(ref=node, pods=(pod,))) == [BindFinished(unique, {pod.key: 412}, "the node is open")]
    assert "nodeName" not in (await api.get(pod))["spec"]


@pytest.mark.parametrize("late", [{"now_ms": NOW_MS + 60_001}, {"may_act": lambda: False}], ids=["expired", "deposed"])
async def test_a_late_command_writes_nothing(api, unique, late):
    node = await create(api, "Node", unique, **HELD)
    pod = await create(api, "Pod", "web", unique, spec=POD_SPEC)

    [failure] = await execute(api, Delete(ref=node), **late)
    assert isinstance(failure, CommandFailed)
    assert await execute(api, Bind(ref=node, pods=(pod,)), **late) == [BindFinished(unique, {pod.key: 0}, ANY)]
    assert "nodeName" not in (await api.get(pod))["spec"]


async def test_events_are_written_once_for_any_scope(api, server, unique):
    for ref in [await create(api, "Node", unique), await create(api, "Pod", unique, unique, spec=POD_SPEC)] * 2:
        assert await execute(api, EmitEvent(ref=ref, reason="Nominated", message="m" * 5000, decision="1.2")) == []

    events = server.items(f"/api/v1/events?fieldSelector=source=karpenter,involvedObject.name={unique}")
    assert sorted(event["involvedObject"]["kind"] for event in events) == ["Node", "Pod"]
    assert events[0]["metadata"]["annotations"] == {DECISION: "1.2"}


async def test_a_missing_permission_is_a_failure_except_for_an_event(api, server, unique):
    node = await create(api, "Node", unique)
    server.call("POST", f"/api/v1/namespaces/{unique}/serviceaccounts", {"metadata": {"name": "nobody"}})

    async with connect(server.kubeconfig_for("nobody", unique)) as powerless:
        [failure] = await execute(powerless, Edit(ref=node, labels={"a": "b"}))
        assert failure.status == 403 and 'cannot get resource "nodes"' in failure.message
        assert await execute(powerless, EmitEvent(ref=node, reason="Ready", message="")) == []
