"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, with RBAC on and no kubelet."""

import json
import secrets
import subprocess
from pathlib import Path

import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from testbed.services import fetch
from testbed.services.process import Process, free_port

CRDS = Path(__file__).parents[2] / "deploy" / "crds"
# Several control planes share the cores, so fewer threads and collections save a fifth of their CPU.
FRUGAL_GO = {"GOMAXPROCS": 1, "GOGC": 400}


class Cluster:
    """A started control plane.

    `controllers=False` leaves out the scheduler and the controller manager. The node lifecycle controller is off
    unless asked for, because it marks nodes that send no heartbeats as unreachable.
    """

    def __init__(self, work: Path, *, feature_gates=None, controllers=True, node_lifecycle=False, apiserver_flags=()):
        self.bin, self.work, self.port = fetch.kubernetes_bin(), work, free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.authority = work / "certs" / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
        self.processes: dict[str, Process] = {}
        # Tests poll, and a handshake costs several times what a call does.
        self._connections = urllib3.HTTPSConnectionPool(
            "127.0.0.1", self.port, ca_certs=str(self.authority), maxsize=8, retries=False, timeout=60
        )
        # etcd 3.4 is too old for streamed lists: with them, every watch from no resourceVersion fails.
        gates = {"WatchList": False, **(feature_gates or {})}
        self._gates = "--feature-gates=" + ",".join(f"{name}={str(on).lower()}" for name, on in gates.items())
        try:
            self._start_apiserver(
                [*([] if controllers else ["--disable-admission-plugins=ServiceAccount"]), *apiserver_flags]
            )
            if controllers:
                self._start_controllers(node_lifecycle)
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._connections.close()
        for process in reversed(self.processes.values()):
            process.kill()

    def kubectl(self, *arguments, input=None, check=True) -> str:
        """Runs kubectl and returns its standard output; with `check=False`, its standard error too."""
        command = [self.bin / "kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.work}/kubectl"]
        done = subprocess.run([*command, *map(str, arguments)], input=input, capture_output=True, text=True)
        if not check:
            return done.stdout + done.stderr
        assert done.returncode == 0, f"kubectl {arguments} failed: {done.stderr}"
        return done.stdout

    def apply(self, *manifests):
        """Applies dicts, YAML texts, files or folders, and waits until any CRDs among them are served."""
        texts = [m if isinstance(m, str) else json.dumps(m) for m in manifests if not isinstance(m, Path)]
        sources = [f"--filename={m}" for m in manifests if isinstance(m, Path)] + (["--filename=-"] if texts else [])
        # The leading comment makes kubectl read the stream as YAML, even if its first document is JSON.
        stream = "\n---\n".join(["# manifests", *texts])
        names = self.kubectl("apply", "--server-side", "--force-conflicts", "-o=name", *sources, input=stream).split()
        if crds := [name for name in names if name.startswith("customresourcedefinition")]:
            paths = [f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd.split('/')[1]}" for crd in crds]
            self.processes["kube-apiserver"].wait_until(lambda: all(map(self._established, paths)), "the CRDs")

    def request(self, method, path, body=None, content_type=None):
        """One call as the administrator, far cheaper than kubectl. Returns the status and the decoded answer."""
        content_type = content_type or ("application/merge-patch+json" if method == "PATCH" else "application/json")
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        response = self._connections.urlopen(method, path, None if body is None else json.dumps(body), headers)
        text = response.data.decode()
        return response.status, json.loads(text) if "json" in response.headers.get("Content-Type", "") else text

    def call(self, method, path, body=None, content_type=None):
        """A `request` that must succeed. Returns the answer."""
        status, answer = self.request(method, path, body, content_type)
        assert status < 300, f"{method} {path}: {status} {answer}"
        return answer

    def get(self, path):
        """The object at an API path, or None if there is none."""
        status, answer = self.request("GET", path)
        assert status in (200, 404), f"GET {path}: {status} {answer}"
        return answer if status == 200 else None

    def items(self, path):
        return self.call("GET", path)["items"]

    def write_kubeconfig(self, name, user) -> Path:
        file = self.work / f"{name}.kubeconfig"
        cluster = {"server": self.server, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": name}}],
        }
        file.write_text(json.dumps(config))
        return file

    def kubeconfig_for(self, service_account, namespace="default") -> Path:
        """A kubeconfig with only the rights of an existing service account."""
        token = self.kubectl("create", "token", service_account, "--namespace", namespace).strip()
        return self.write_kubeconfig(f"{namespace}-{service_account}", {"token": token})

    def start_scheduler(self):
        """For a cluster without controllers. It reads everything that exists before it schedules a pod."""
        self._start_client("kube-scheduler")

    def restart_apiserver(self):
        apiserver = self.processes["kube-apiserver"]
        apiserver.kill()
        apiserver.start()
        self._wait_for("kube-apiserver", "/readyz")

    def _established(self, path):
        conditions = self.get(path).get("status", {}).get("conditions") or []
        return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)

    def _start(self, name, *flags):
        self.processes[name] = Process([self.bin / name, *flags], self.work / f"{name}.log", env=FRUGAL_GO)

    def _wait_for(self, name, path):
        def served():
            try:
                return self.request("GET", path)[0] == 200
            except (OSError, urllib3.exceptions.HTTPError):
                return False

        self.processes[name].wait_until(served, f"{name} to bring up {path}", timeout=180)

    def _start_apiserver(self, flags):
        key, tokens = self.work / "accounts.key", self.work / "tokens.csv"
        key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            f"--data-dir={self.work}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.authority.parent}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=local",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            self._gates,
            *flags,
        )
        self._wait_for("kube-apiserver", "/readyz")
        self._wait_for("kube-apiserver", "/api/v1/namespaces/default")

    def _start_client(self, name, *flags):
        rates = "--kube-api-qps=500", "--kube-api-burst=1000"
        own = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self._start(name, *own, *rates, self._gates, *flags)

    def _start_controllers(self, node_lifecycle):
        self.start_scheduler()
        self._start_client("kube-controller-manager", f"--controllers=*{'' if node_lifecycle else ',-nodelifecycle'}")
        # No pod is admitted before its service account exists.
        self._wait_for("kube-controller-manager", "/api/v1/namespaces/default/serviceaccounts/default")
