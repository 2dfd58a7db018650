"""Simulated kubelets for the machines of a stand-in cloud, in a thread of their own."""

import asyncio
import threading
import time
from contextlib import contextmanager

from headrace.providers.kubernetes.client import connect
from headrace.providers.simulated.kubelet import Kubelets


@contextmanager
def kubelets_for(list_machines, kubeconfig):
    stopping = threading.Event()

    async def run():
        async with connect(kubeconfig) as api:
            kubelets = Kubelets(api, lambda: int(time.time() * 1000), boot_ms=0)
            task = asyncio.create_task(kubelets.run())
            while not stopping.is_set():
                kubelets.set_machines(list_machines())
                await asyncio.sleep(0.3)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
