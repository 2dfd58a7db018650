"""Fixtures for real services. docs/contributing.md lists them."""

import gc
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from testbed.services import fetch
from testbed.services.cluster import Cluster
from testbed.services.kafka import Kafka
from testbed.services.process import Process

HEADRACE = Path(sys.executable).with_name("headrace")
SAFE_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "KUBECONFIG": os.devnull,
    # Workers run side by side, so a test that wants these names ports of its own.
    "METRICS_PORT": "0",
    "HEALTH_PROBE_PORT": "0",
}
# Every fixture that starts a server is one of these, or uses one. `aws` is moto's.
SERVER_FIXTURES = {"services_bin", "kafka_jars", "aws"}
_processes = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out tests that need a server or are marked slow")


def pytest_configure():
    # The cloud SDKs and moto fill the heap, and the default threshold has it swept all the time.
    gc.set_threshold(50_000)
    # No test, fixture or child process may find the developer's own cloud account or cluster.
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "ARM_", "KUBERNETES_", "KAFKA_")):
            del os.environ[name]
    os.environ.update(SAFE_ENVIRONMENT)


def _is_quick(item):
    return SERVER_FIXTURES.isdisjoint(item.fixturenames) and not item.get_closest_marker("slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    if request.config.getoption("quick") and fixturedef.argname in SERVER_FIXTURES:
        pytest.fail("This test asks for a server only as it runs. Mark it `slow`.")


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"A skip fails in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = _fail_skip_in_ci((yield))
    if report.failed:
        for process in item.stash.get(_processes, []):
            report.sections.append((f"end of {process.log}", process.tail()))
    return report


def _or_skip(service):
    try:
        return service()
    except fetch.ServiceUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _state_home(tmp_path_factory):
    """Keeps default logs and simulated clouds out of the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def shared():
    """The folder of upstream files and large scenarios that stands beside the checkout in CI."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip(f"{folder} does not exist")
    return folder


@pytest.fixture(scope="session")
def services_bin():
    return _or_skip(fetch.kubernetes_bin)


@pytest.fixture(scope="session")
def kafka_jars():
    return _or_skip(fetch.kafka_jars)


@pytest.fixture(scope="session")
def kafka(kafka_jars, tmp_path_factory):
    """A broker that many tests share, so use a cluster name of your own and never stop it."""
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def start_kafka(kafka_jars, tmp_path_factory):
    """Starts private brokers: `start_kafka({"message.max.bytes": 1000})`."""
    with ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(Kafka(tmp_path_factory.mktemp("kafka"), *given, **named))


@pytest.fixture
def start_cluster(services_bin, tmp_path_factory):
    """Starts control planes with the options of `Cluster`."""
    with ExitStack() as stack:

        def start(**options):
            work = tmp_path_factory.mktemp("cluster")
            stack.callback(shutil.rmtree, work / "etcd", ignore_errors=True)  # 128 MB even when empty
            return stack.enter_context(Cluster(work, **options))

        yield start


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


@pytest.fixture
def start_process(request, tmp_path):
    """Starts programs that are killed after the test. The end of each one's log is shown if the test fails."""
    processes = request.node.stash.setdefault(_processes, [])

    def start(*command, env=None, cwd=tmp_path):
        log = tmp_path / f"{Path(command[0]).name}-{len(processes)}.log"
        processes.append(Process(command, log, env=env, cwd=cwd))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture
def start_headrace(start_process):
    """`start_headrace("run", "--kubeconfig", cluster.kubeconfig, ...)` returns the running `Process`."""
    return lambda *arguments, **options: start_process(HEADRACE, *arguments, **options)


@pytest.fixture
def run_headrace(tmp_path):
    """Runs a command to its end and checks its exit status, unless `status` is None."""

    def run(*arguments, status=0, input=None, env=None, cwd=tmp_path):
        done = subprocess.run(
            [HEADRACE, *map(str, arguments)],
            input=input,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert status in (None, done.returncode), f"exit status {done.returncode}:\n{done.stdout}\n{done.stderr}"
        return done

    return run
