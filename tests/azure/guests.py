"""Boots the stand-in's running VMs as simulated kubelets, from nothing but their boot data."""

import asyncio
import re
import threading
import time
from contextlib import contextmanager

from headrace.core.api.meta import Taint
from headrace.core.quantity import parse_resources, subtract
from headrace.core.times import parse_time
from headrace.providers.kubernetes.client import connect
from headrace.providers.simulated.kubelet import Kubelets, Machine
from tests.azure import region


def _pairs(text):
    return dict(pair.split("=", 1) for pair in text.split(","))


def _machine(arm, vm):
    variables = arm.boot_variables(vm["name"])
    assert variables["TLS_BOOTSTRAP_TOKEN"] == region.BOOTSTRAP_TOKEN
    flags = dict(flag[2:].split("=", 1) for flag in variables["KUBELET_FLAGS"].split())
    sku = next(sku for sku in arm.skus if sku["name"] == vm["properties"]["hardwareProfile"]["vmSize"])
    can = {capability["name"]: capability["value"] for capability in sku["capabilities"]}
    capacity = parse_resources({"cpu": can["vCPUs"], "memory": f"{can['MemoryGB']}Gi", "pods": flags["max-pods"]})
    taints = re.findall(r"([^,=:]+)=?([^,:]*):(\w+)", flags["register-with-taints"])
    return Machine(
        provider_id="azure://" + vm["id"].replace(region.GROUP, region.GROUP.lower()),
        node_name=vm["properties"]["osProfile"]["computerName"],
        launched_ms=parse_time(vm["properties"]["timeCreated"]),
        labels=_pairs(variables["KUBELET_NODE_LABELS"]),
        taints=tuple(Taint(key=key, value=value, effect=effect) for key, value, effect in taints),
        capacity=capacity,
        allocatable=subtract(capacity, parse_resources(_pairs(flags["kube-reserved"]))),
        kubelet_version="v" + variables["KUBERNETES_VERSION"],
    )


@contextmanager
def guests(arm, kubeconfig):
    stopping = threading.Event()

    async def run():
        async with connect(kubeconfig) as api:
            kubelets = Kubelets(api, lambda: int(time.time() * 1000), boot_ms=0)
            task = asyncio.create_task(kubelets.run())
            while not stopping.is_set():
                running = [vm for vm in list(arm.vms.values()) if vm["properties"]["provisioningState"] == "Succeeded"]
                kubelets.set_machines(_machine(arm, vm) for vm in running)
                await asyncio.sleep(0.2)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
