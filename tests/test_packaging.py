"""Headrace works once installed, away from the checkout."""

import importlib.metadata
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LAYERS = ("core", "streams", "agents", "providers", "tools", "cli")
HEAVY_MODULES = {"faust", "aiokafka", "kubernetes_asyncio", "aioboto3", "boto3", "botocore", "azure"}
PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")
MANIFESTS = """
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: nodes
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers: [{name: web, image: web, resources: {requests: {cpu: 1}}}]
"""


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository holding the working tree, since a build in the checkout would pick up its leftovers."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("needs git and a clone")
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Copy the working tree"]):
        run(*git, *arguments, cwd=folder)
    return folder


def assert_simulates_once_installed(requirement, folder):
    venv.create(folder / "venv", symlinks=True)
    bin_dir = folder / "venv" / "bin"
    # A plain path lends the dependencies without running the .pth file that points at the checkout.
    [site_packages] = folder.glob("venv/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(*PIP, "--python", bin_dir / "python", "install", *OFFLINE, "--ignore-installed", "--no-compile", requirement)

    origin = run(bin_dir / "python", "-c", "import headrace.core; print(headrace.core.__file__)", cwd=folder).stdout
    assert origin.startswith(str(site_packages))
    summary = json.loads(run(bin_dir / "headrace", "simulate", "--example", "burst", "-o", "json", cwd=folder).stdout)
    assert summary["launches"] > 0
    assert summary["pendingPods"] == 0


def test_the_wheel_holds_every_file_and_simulates(source, tmp_path):
    expected = {f"headrace/{name}" for name in run("git", "ls-files", *LAYERS, cwd=source).stdout.splitlines()}
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())

    assert expected - held == set()
    assert {name.split("/")[0] for name in held if ".dist-info/" not in name} == {"headrace"}
    assert_simulates_once_installed(wheel, tmp_path)


def test_an_install_from_a_git_url_simulates(source, tmp_path):
    assert_simulates_once_installed(f"git+{source.as_uri()}", tmp_path)


@pytest.mark.parametrize("arguments", [["--help"], ["plan", "-f", "-"]], ids=["help", "plan"])
def test_offline_commands_load_neither_faust_nor_a_cloud_sdk(run_headrace, arguments):
    report = run_headrace(*arguments, input=MANIFESTS, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in report.splitlines() if "import time:" in line}

    assert "headrace" in loaded
    assert loaded & HEAVY_MODULES == set()


def test_every_imported_package_is_declared():
    def plain(name):
        return re.split("[<=>\\[]", name)[0].lower().replace("_", "-")

    declared = set(map(plain, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]))
    texts = (file.read_text() for layer in LAYERS for file in (ROOT / layer).rglob("*.py"))
    statement = re.compile(r"^ *(?:import (\w+)(?:[\w.]*| as \w+)$|from (\w+)[\w.]* import )", re.MULTILINE)
    imported = {"".join(groups) for text in texts for groups in statement.findall(text)}
    owners = importlib.metadata.packages_distributions()
    foreign = imported - sys.stdlib_module_names - {"headrace"}
    assert {name for name in foreign if declared.isdisjoint(map(plain, owners[name]))} == set()
