"""`Pods` in a process of its own, which the real client lists and watches over HTTPS."""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from benchmarks._pods import Pods
from headrace.providers.kubernetes.client import connect
from testbed.services.certificates import server_context


class ServedPods:
    """Has the methods of `Pods`. Those that change pods go to the server's standard input."""

    def __init__(self, server, client):
        self.list_page, self.watch = client.list_page, client.watch
        self._server, self._asking = server, asyncio.Lock()

    async def replace(self, count):
        return await self._ask("replace", count)

    async def add_large(self, count):
        return await self._ask("add_large", count)

    async def _ask(self, method, count):
        async with self._asking:
            self._server.stdin.write(f"{method} {count}\n".encode())
            return json.loads(await self._server.stdout.readline())


@asynccontextmanager
async def served_pods(nodes, folder):
    command = sys.executable, "-m", __name__, str(nodes), folder
    server = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    try:
        await server.stdout.readline()
        async with connect(folder / "kubeconfig") as client:
            yield ServedPods(server, client)
    finally:
        server.kill()
        await server.wait()


async def _answer(pods, reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            query = dict(parse_qsl(urlsplit(head.split()[1].decode()).query))
            if "watch" in query:
                writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                async for events in pods.watch():
                    writer.write(b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in events))
                    await writer.drain()
            page = await pods.list_page("Pod", token=query.get("continue"))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(page), page))


async def _serve(nodes, folder):
    pods, certificate = Pods(nodes), folder / "pods.crt"
    tls = server_context(certificate)
    server = await asyncio.start_server(lambda *ends: _answer(pods, *ends), "127.0.0.1", 0, ssl=tls)
    port = server.sockets[0].getsockname()[1]
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(certificate)}
    config = {"clusters": [{"name": "c", "cluster": cluster}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}
    (folder / "kubeconfig").write_text(json.dumps(config | {"current-context": "c"}))
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, count = line.split()
        print(json.dumps(await getattr(pods, method)(int(count))), flush=True)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), Path(sys.argv[2])))
