"""Instance profiles made for classes that name a `role`."""

import hashlib
from collections.abc import Collection
from functools import partial

from headrace.core import labels as names
from headrace.core.api.ec2 import EC2NodeClass
from headrace.core.api.meta import Json
from headrace.core.times import HOUR_MS, MINUTE_MS
from headrace.providers.aws import tags
from headrace.providers.aws.api import AwsApi, from_tags, ignoring, logging_refusal, to_tags
from headrace.providers.aws.settings import AwsSettings
from headrace.providers.cache import Cache
from headrace.providers.clock import Clock


class Profiles:
    def __init__(self, api: AwsApi, settings: AwsSettings, now_ms: Clock) -> None:
        self._api, self._settings, self._now_ms = api, settings, now_ms
        self._path = f"/karpenter/{api.region}/{settings.cluster_name}/"
        self._names: Cache[str] = Cache(now_ms)
        self._unused_since_ms: dict[str, int] = {}

    async def ensure(self, node_class: EC2NodeClass) -> str:
        if node_class.spec.instance_profile:
            return node_class.spec.instance_profile
        role = (node_class.spec.role or "").rpartition("/")[2]
        key = (node_class.metadata.uid, role)
        return await self._names.get(key, 15 * MINUTE_MS, partial(self._find_or_create, node_class, role))

    async def _find_or_create(self, node_class: EC2NodeClass, role: str) -> str:
        path = f"{self._path}{node_class.metadata.uid}/"
        # The profile that Karpenter made for this class stays in use.
        if current := node_class.status.instance_profile:
            profile = await self._get(current)
            if profile and profile["Path"] == path and _roles(profile) == [role]:
                return current
        digest = hashlib.sha256(f"{path}{role}".encode()).digest()
        name = f"{self._settings.cluster_name}_{int.from_bytes(digest[:8])}"
        profile = await self._get(name)
        if profile is None:
            profile_tags = to_tags(tags.for_class(self._settings, node_class) | {names.REGION: self._api.region})
            with ignoring("EntityAlreadyExists"):
                await self._api.call(
                    "iam", "CreateInstanceProfile", InstanceProfileName=name, Path=path, Tags=profile_tags
                )
        if profile is None or not _roles(profile):
            await self._api.call("iam", "AddRoleToInstanceProfile", InstanceProfileName=name, RoleName=role)
        return name

    async def delete_for(self, class_uid: str, in_use: Collection[str], *, expected: bool) -> None:
        """Someone who brings their own profiles may have granted no IAM rights, which must not block a deletion."""
        with ignoring(*(() if expected else ("AccessDenied",))):
            for name in await self._list(f"{self._path}{class_uid}/"):
                if name not in in_use:
                    await self._delete(name, [class_uid])

    async def collect(self, in_use: Collection[str], class_uids: Collection[str]) -> None:
        """Deletes profiles that nothing has named for an hour, which outlasts any launch in flight."""
        now_ms = self._now_ms()
        unused = [name for name in await self._list(self._path) if name not in in_use]
        self._unused_since_ms = {name: self._unused_since_ms.get(name, now_ms) for name in unused}
        for name, since_ms in self._unused_since_ms.items():
            if now_ms - since_ms >= HOUR_MS:
                with logging_refusal(f"instance profile {name}"):
                    await self._delete(name, class_uids)

    async def _list(self, path: str) -> list[str]:
        profiles = await self._api.pages("iam", "ListInstanceProfiles", "InstanceProfiles", PathPrefix=path)
        return [profile["InstanceProfileName"] for profile in profiles if profile["Path"].startswith(path)]

    async def _get(self, name: str) -> Json | None:
        with ignoring("NoSuchEntity"):
            return dict(
                (await self._api.call("iam", "GetInstanceProfile", InstanceProfileName=name))["InstanceProfile"]
            )
        return None

    def _is_ours(self, profile: Json, class_uids: Collection[str]) -> bool:
        """Clusters of one name share the path. Without the tag, only the class in the path tells whose it is."""
        if tagged_uid := from_tags(profile.get("Tags", ())).get(tags.CLUSTER_UID):
            return tagged_uid == self._settings.cluster_uid
        return profile["Path"].removeprefix(self._path).rstrip("/") in class_uids

    async def _delete(self, name: str, class_uids: Collection[str]) -> None:
        profile = await self._get(name)
        if profile is None or not self._is_ours(profile, class_uids):
            return
        with ignoring("NoSuchEntity"):
            for role in _roles(profile):
                await self._api.call("iam", "RemoveRoleFromInstanceProfile", InstanceProfileName=name, RoleName=role)
            await self._api.call("iam", "DeleteInstanceProfile", InstanceProfileName=name)


def _roles(profile: Json) -> list[str]:
    return [role["RoleName"] for role in profile.get("Roles", ())]
