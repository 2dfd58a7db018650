"""Apache Kafka brokers in KRaft mode."""

import base64
import subprocess
import uuid
from pathlib import Path

from testbed.services import fetch
from testbed.services.process import Process, free_port

# Tests are short, so a quick start matters more than peak speed.
QUICK_JVM = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
STARTED = "Kafka Server started"


class Kafka:
    """A started broker. `properties` override the defaults, and may name `{port}` and `{controller_port}`.

    It is its own controller, unless it is `joining` another broker's cluster.
    """

    def __init__(self, work: Path, properties=None, *, joining=None):
        self.port = free_port()
        self.controller_port = controller_port = joining.controller_port if joining else free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"kafka://{self.address}"
        self.data = work / "kafka-data"
        self._java = [fetch.java_home() / "bin" / "java", *QUICK_JVM, "-cp", f"{fetch.kafka_jars()}/*"]
        settings = {
            "process.roles": "broker" if joining else "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": "1@127.0.0.1:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": "PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
            "advertised.listeners": "PLAINTEXT://127.0.0.1:{port}",
            "log.dirs": self.data,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "auto.create.topics.enable": "false",
            "log.cleaner.dedupe.buffer.size": 8 * 2**20,
            **(properties or {}),
        }
        text = "".join(f"{key}={value}\n" for key, value in settings.items())
        file = work / "kafka.properties"
        file.write_text(text.replace("{port}", str(self.port)).replace("{controller_port}", str(controller_port)))
        new_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.cluster_id = joining.cluster_id if joining else new_id
        self.tool("kafka.tools.StorageTool", "format", f"--cluster-id={self.cluster_id}", "-c", file)
        self.process = Process([*self._java, "kafka.Kafka", file], work / "kafka.log")
        try:
            self._wait_for_start(1)
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def tool(self, main_class, *arguments) -> str:
        """Runs one of Kafka's own tools, and returns what it printed."""
        done = subprocess.run([*self._java, main_class, *arguments], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{main_class} failed:\n{done.stdout}{done.stderr[-2000:]}"
        return done.stdout

    def stop(self):
        self.process.stop()

    def kill(self):
        self.process.kill()

    def start(self):
        """Brings a stopped or killed broker back, on the same port and data."""
        earlier = self.process.output().count(STARTED)
        self.process.start()
        self._wait_for_start(earlier + 1)

    def _wait_for_start(self, count):
        self.process.wait_until(lambda: self.process.output().count(STARTED) >= count, "Kafka to start", timeout=180)
