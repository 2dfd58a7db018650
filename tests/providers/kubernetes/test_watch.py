import asyncio
import json
from contextlib import asynccontextmanager

import msgspec

from headrace.core.api.kinds import KINDS
from headrace.core.records.changes import (
    ListingEnded,
    ListingStarted,
    ObjectGone,
    ObjectRejected,
    ObjectSeen,
    PodSeen,
    WatchHealth,
)
from headrace.providers.kubernetes import client
from headrace.providers.kubernetes.api import ApiError
from headrace.providers.kubernetes.client import connect
from headrace.providers.kubernetes.watch import FULL_READS_WHEN_BEHIND, SHORT_READS_WHEN_CURRENT, Watcher
from testbed.services.process import eventually
from tests.providers.kubernetes.objects import POD_SPEC, Intercepted, create, loose_crd

POOL_SPEC = {"template": {"spec": {"requirements": [], "nodeClassRef": {"group": "g", "kind": "k", "name": "n"}}}}


class Changes(list):
    async def emit(self, changes):
        self.extend(changes)

    def are_current(self, *kinds):
        """Whether each kind has been listed, and has not been reported as behind since."""
        marks = (change for change in self if isinstance(change, ListingStarted | ListingEnded | WatchHealth))
        last = {change.kind: change for change in marks}
        return all(last.get(kind) in (ListingEnded(kind), WatchHealth(kind, current=True)) for kind in kinds)

    def seen(self, ref):
        return [change.object for change in self if isinstance(change, ObjectSeen) and change.object.ref == ref]

    def classes(self, pod):
        """Of each change of the pod."""
        seen = [change for change in self if isinstance(change, PodSeen)]
        known = {change.pod_class.id: change.pod_class for change in seen if change.pod_class}
        return [known[change.row.class_id] for change in seen if change.row.ref == pod]


@asynccontextmanager
async def watching(api, *kinds):
    changes = Changes()
    async with asyncio.TaskGroup() as group:
        task = group.create_task(Watcher(api, kinds, changes.emit).run())
        yield changes
        task.cancel()


async def test_a_paged_listing_is_followed_by_each_change_that_matters(api, unique, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 3)
    pods = [await create(api, "Pod", f"web-{n}", unique, spec=POD_SPEC) for n in range(7)]

    async with watching(api, "Pod") as changes:
        await eventually(lambda: ListingEnded("Pod") in changes)
        assert changes[0] == ListingStarted("Pod")
        assert all(len(changes.classes(pod)) == 1 for pod in pods)

        await api.patch(pods[0], {"metadata": {"annotations": {"example.com/unread": "1"}}})
        await api.patch(pods[0], {"metadata": {"labels": {"tier": "web"}}})
        await api.delete(pods[1])
        await eventually(lambda: ObjectGone(pods[1]) in changes)
        assert [each.labels for each in changes.classes(pods[0])] == [{}, {"tier": "web"}]


async def test_no_secret_gets_into_a_change(api, unique):
    secret = "hunter2"
    leaky = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": secret, "vault/token": secret}}
    container = {"name": "main", "image": secret, "args": [secret], "env": [{"name": "KEY", "value": secret}]}
    pod_spec, app = {"containers": [container]}, {"app": "a"}
    template = {"metadata": leaky | {"labels": app}, "spec": pod_spec}
    protected = {"annotations": leaky["annotations"] | {"karpenter.sh/do-not-disrupt": "true"}}
    refs = [
        await create(api, "Pod", "a", unique, metadata=protected, spec=pod_spec),
        await create(
            api, "DaemonSet", "a", unique, metadata=leaky, spec={"selector": {"matchLabels": app}, "template": template}
        ),
        await create(api, "EC2NodeClass", unique, metadata=leaky, spec={"userData": secret}),
        await create(api, "Node", unique, metadata=leaky),
        await create(api, "CSINode", unique, spec={"drivers": None}),
    ]

    kinds = [name for name, kind in KINDS.items() if kind.struct]
    async with watching(api, *kinds) as changes:
        await eventually(lambda: changes.are_current(*kinds))

    assert all(changes.seen(ref) for ref in refs[1:])
    assert changes.classes(refs[0])[0].annotations == {"karpenter.sh/do-not-disrupt": "true"}
    assert secret.encode() not in msgspec.json.encode(list(changes))


async def test_an_unreadable_object_does_not_stop_the_others(api, unique):
    listed = await create(api, "NodePool", f"{unique}-a", spec={"weight": "heavy"})
    async with watching(api, "NodePool", "EC2NodeClass") as changes:
        await eventually(lambda: changes.are_current("NodePool", "EC2NodeClass"))
        watched = await create(api, "EC2NodeClass", unique, spec="text")
        good = await create(api, "NodePool", f"{unique}-b", spec=POOL_SPEC)

        def rejected():
            return {change.ref: change.problem for change in changes if isinstance(change, ObjectRejected)}

        await eventually(lambda: changes.seen(good) and watched in rejected())
        assert "$.spec.weight" in rejected()[listed]

        await api.delete(listed)
        await eventually(lambda: ObjectGone(listed) in changes)


async def test_a_watch_resumes_from_a_bookmark_and_keeps_what_came_before_an_error(api, unique, caplog):
    node = await create(api, "Node", unique)
    relabelled = await api.get(node)
    relabelled["metadata"]["labels"] = {"seen": "yes"}
    scripts = [
        [{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "777"}}}],
        [{"type": "MODIFIED", "object": relabelled}, {"type": "ERROR", "object": {"code": 500, "message": "etcd"}}],
    ]
    versions = []

    async def watch(_, version):
        versions.append(version)
        if not scripts:
            await asyncio.Event().wait()
        yield [json.dumps(event).encode() for event in scripts.pop(0)]

    async with watching(Intercepted(api, watch=watch), "Node") as changes:
        await eventually(lambda: len(versions) == 3)
        assert versions[1:] == ["777", relabelled["metadata"]["resourceVersion"]]
        assert changes.seen(node)[-1].metadata.labels == {"seen": "yes"}
        assert not changes.are_current("Node") and "etcd" in caplog.text


async def test_a_watch_from_a_version_that_etcd_has_not_reached_lists_again_and_a_quiet_one_does_not(
    api, unique, monkeypatch
):
    monkeypatch.setattr(client, "WATCH_SECONDS", (1, 1))
    leads, watched = {"Node": 10**9}, []

    async def list_page(kind, **options):
        page = json.loads(await api.list_page(kind, **options))
        version = int(page["metadata"]["resourceVersion"]) + leads.pop(kind, 0)
        return json.dumps(page | {"metadata": {"resourceVersion": str(version)}}).encode()

    def watch(kind, version):
        watched.append(kind)
        return api.watch(kind, version)

    async with watching(Intercepted(api, list_page=list_page, watch=watch), "Node", "StorageClass") as changes:
        await eventually(lambda: ListingEnded("Node") in changes)
        node = await create(api, "Node", unique)
        await eventually(lambda: changes.seen(node))
        assert WatchHealth("Node", current=False) in changes

        await eventually(lambda: watched.count("StorageClass") > 4)
        assert [changes.count(ListingStarted(kind)) for kind in ("Node", "StorageClass")] == [2, 1]
        assert changes.are_current("Node", "StorageClass")


async def test_a_refusal_is_logged_though_the_watch_was_already_not_current(api, caplog):
    pages = [b'{"metadata": {"resourceVersion": "1"}}']

    async def list_page(*_, **__):
        if not pages:
            raise ApiError(403, "nodes is forbidden")
        return pages.pop()

    async def watch(*_):
        yield [b'{"type":"ERROR","object":{"code":410}}']

    async with watching(Intercepted(api, list_page=list_page, watch=watch), "Node"):
        await eventually(lambda: "nodes is forbidden" in caplog.text)


async def test_a_watch_that_always_finds_more_waiting_is_behind_until_it_does_not(api):
    bookmark = json.dumps({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}, "pad": "x" * 70_000}})
    reads = asyncio.Queue()

    async def watch(*_):
        while True:
            yield await reads.get()
            reads.task_done()

    async def health_after(*batches):
        for batch in batches:
            reads.put_nowait(batch)
        await reads.join()
        return [change.current for change in changes if isinstance(change, WatchHealth)]

    nearly = [[bookmark.encode()]] * (FULL_READS_WHEN_BEHIND - 1)
    short = [bookmark.replace("x", "").encode()]
    async with watching(Intercepted(api, watch=watch), "Node") as changes:
        assert await health_after(*nearly, [], *nearly) == []
        assert await health_after(*nearly) == [False]
        # One watch's last read and the next one's first are short, however much is waiting.
        assert await health_after(short, short, *nearly) == [False]
        assert await health_after([]) == [False, True]
        assert await health_after(*nearly, *nearly, *[short] * SHORT_READS_WHEN_CURRENT) == [False, True] * 2


async def test_absent_crds_and_an_outage_are_outlasted(start_cluster, caplog):
    cluster = start_cluster(controllers=False)
    reconnect = asyncio.Event()
    reconnect.set()

    async with connect(cluster.kubeconfig) as api:

        async def watch(kind, version):
            await reconnect.wait()
            async for lines in api.watch(kind, version):
                yield lines

        kinds = ("NodePool", "EC2NodeClass", "AKSNodeClass")
        async with watching(Intercepted(api, watch=watch), *kinds) as changes:
            await eventually(lambda: "headrace crds" in caplog.text and changes.are_current(*kinds[1:]))
            assert ListingStarted("NodePool") not in changes

            cluster.apply(loose_crd("NodePool"), loose_crd("EC2NodeClass"))
            await eventually(lambda: changes.are_current(*kinds))
            old = await create(api, "NodePool", "old", spec=POOL_SPEC)
            await eventually(lambda: changes.seen(old))

            # A restarted server has no history, so the watch misses these writes and gets 410 Gone.
            reconnect.clear()
            changes.clear()
            cluster.restart_apiserver()
            await eventually(lambda: WatchHealth("NodePool", current=False) in changes)
            cluster.kubectl("delete", "nodepool", "old")
            new = await create(api, "NodePool", "new", spec=POOL_SPEC)
            cluster.restart_apiserver()
            reconnect.set()

            await eventually(lambda: WatchHealth("NodePool", current=True) in changes)
            assert ListingEnded("NodePool") in changes
            assert changes.seen(new) and not changes.seen(old)
            await eventually(lambda: changes.are_current("NodePool", "EC2NodeClass"))
