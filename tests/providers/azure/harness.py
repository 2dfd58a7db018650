"""The Azure provider on the ARM stand-in, with a small stand-in for the API server and a clock that tests move."""

import asyncio
import dataclasses
import time
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from headrace.core.api import labels as names
from headrace.core.api.karpenter import NodeClaim
from headrace.providers.azure.provider import AzureProvider
from headrace.providers.azure.settings import read_settings
from headrace.providers.catalog import bundled
from headrace.providers.kubernetes.api import ApiError
from testbed.services.process import eventually
from tests.providers.azure import region
from tests.providers.azure.arm_state import BILLING

CA_PEM = "-----BEGIN CERTIFICATE-----\ncluster\n-----END CERTIFICATE-----\n"


class FakeKube:
    def __init__(self):
        self.version, self.objects = "v1.34.1", {}
        self.uid, self.pod_namespace = "uid-1", None
        self.secrets, self.forbidden = [region.token_secret()], set()

    async def list_in(self, namespace, kind, field_selector):
        self._authorize(kind)
        return self.secrets

    async def create(self, ref, body):
        self._authorize(ref.kind)
        return {"status": {"authenticated": region.token_secret(body["spec"]["token"]) in self.secrets}}

    def _authorize(self, kind):
        if kind in self.forbidden:
            raise ApiError(403, f"{kind} is forbidden")

    async def get(self, ref):
        if ref.kind == "Namespace":
            return {"metadata": {"uid": self.uid}}
        return self.objects.get((ref.kind, ref.key))

    async def server_version(self):
        return self.version

    async def server_ca_pem(self):
        return CA_PEM


def node_class(**spec):
    return {
        "apiVersion": "karpenter.azure.com/v1beta1",
        "kind": "AKSNodeClass",
        "metadata": {"name": "default", "generation": 1},
        "spec": spec,
    }


def claim(name="general-a", planned="Standard_D2s_v3/eastus-1/on-demand", *, allow=None, labels=None, **spec):
    """Allows only the planned offering, unless `allow` maps label keys to values."""
    if allow is None:
        keys = (names.INSTANCE_TYPE, names.ZONE, names.CAPACITY_TYPE)
        allow = {key: [value] for key, value in zip(keys, planned.split("/"), strict=True)}
    metadata = {
        "name": name,
        "labels": {names.NODE_POOL: "general", **(labels or {})},
        "annotations": {names.PLANNED_OFFERING: planned} if planned else {},
    }
    spec = {
        "requirements": [{"key": key, "operator": "In", "values": values} for key, values in allow.items()],
        "nodeClassRef": {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"},
        **spec,
    }
    return msgspec.convert({"metadata": metadata, "spec": spec}, NodeClaim)


def launched(pending, instance, **status):
    """The claim as it stands once the launch has been recorded."""
    return replace(
        pending,
        metadata=replace(pending.metadata, annotations=pending.metadata.annotations | instance.annotations),
        status=replace(pending.status, provider_id=instance.provider_id, image_id=instance.image_id, **status),
    )


def condition(resolved_class, condition_type):
    return next(each for each in resolved_class["status"]["conditions"] if each["type"] == condition_type)


class Azure:
    def __init__(self, arm):
        self.arm, self.kube, self.provider = arm, FakeKube(), None
        self.now_ms = int(time.time() * 1000)
        self.node_class = node_class()

    async def restart(self, **environment):
        await self.close()
        environ = self.arm.environment | environment
        settings = dataclasses.replace(read_settings("shop", environ), poll_seconds=0.02)
        self.provider = await AzureProvider.open(self.kube, settings, environ, bundled("azure"), lambda: self.now_ms)

    async def close(self):
        if self.provider:
            await self.provider.close()

    async def resolve(self, **spec):
        """Applies a spec if one is given, and stores the status as the controller would. Returns the catalog."""
        metadata = self.node_class["metadata"]
        if spec:
            self.node_class["spec"] = spec
            metadata["generation"] += 1
        resolved = await self.provider.resolve_class(self.node_class)
        conditions = [replace(each, observed_generation=metadata["generation"]) for each in resolved.conditions]
        status = self.node_class.get("status", {}) | resolved.status | {"conditions": msgspec.to_builtins(conditions)}
        self.node_class["status"] = {key: value for key, value in status.items() if value is not None}
        return resolved.catalog

    async def launch(self, *claims, token="token-1", resumed=False):
        return await self.provider.launch(token, claims or (claim(),), self.node_class, resumed=resumed)

    async def running(self, pending=None, **status):
        """Launches a claim, waits for its VM to be complete, and returns the launched claim."""
        pending = pending or claim()
        result = await self.launch(pending)
        assert result.failure is None
        await self.until_complete(result.instances[0].provider_id.rpartition("/")[2])
        return launched(pending, result.instances[0], **status)

    async def until_complete(self, name):
        def state():
            return self.arm.extensions.get(name, {}).get(BILLING, {}).get("properties", {}).get("provisioningState")

        await eventually(lambda: state() == "Succeeded", f"the extension of {name}", timeout=30, interval=0.01)

    async def next_notices(self):
        async with aclosing(self.provider.notices()) as notices:
            return await asyncio.wait_for(anext(notices), 30)

    async def inspect(self, launched_claim):
        (inspection,) = await self.provider.inspect([launched_claim], self.node_class)
        return inspection
