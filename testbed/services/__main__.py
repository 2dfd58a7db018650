"""`fetch` fills the cache, `sandbox` runs the services until Ctrl-C, and `python` prints the newest Python's path."""

import argparse
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from testbed.services import fetch
from testbed.services.cluster import Cluster
from testbed.services.kafka import Kafka


def fetch_all():
    for service in (fetch.kubernetes_bin, fetch.kafka_jars):
        try:
            service()
        except fetch.ServiceUnavailable as error:
            print(f"The tests that need this will skip: {error}", file=sys.stderr)


def sandbox():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    headrace = Path(sys.executable).with_name("headrace")
    print("Starting Kafka and a Kubernetes control plane on 127.0.0.1", file=sys.stderr)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="headrace-sandbox-") as work,
        Kafka(Path(work)) as kafka,
        Cluster(Path(work)) as cluster,
    ):
        cluster.apply(subprocess.run([headrace, "crds"], check=True, stdout=subprocess.PIPE, text=True).stdout)
        print(
            f"""
Ready, with Headrace's CRDs installed. In another terminal:

  export KUBECONFIG={cluster.kubeconfig}
  export PATH={headrace.parent}:{cluster.bin}:$PATH
  headrace run --provider simulated --broker {kafka.url} &
  kubectl get nodepools,nodeclaims,nodes,pods

Logs are in {work}. Ctrl-C stops the services and removes their data.""",
            flush=True,
        )
        signal.pause()


if __name__ == "__main__":
    actions = {"fetch": fetch_all, "sandbox": sandbox, "python": lambda: print(fetch.newest_python())}
    parser = argparse.ArgumentParser(prog="python -m testbed.services", description=__doc__)
    parser.add_argument("action", choices=actions)
    try:
        actions[parser.parse_args().action]()
    except fetch.ServiceUnavailable as error:
        sys.exit(str(error))
