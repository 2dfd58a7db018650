"""Why a node did not join, judged by what its machine printed."""

import re

from headrace.providers.cloud import BootReport

_REPORT = (
    "Read the console output, and `journalctl -u kubelet` on such a node. "
    "If the fault is in Headrace's boot data, report it with the output of -o json"
)
# A pattern, the cause and its fix. Early stages come first, since their faults also cause those of later ones.
_SIGNS = (
    (r"kernel panic|emergency mode", "the image does not boot", "Choose an image that suits the instance type"),
    (r"no space left on device", "the disk is full", "Give the class a larger root disk"),
    (r"out of memory|oom-kill", "the machine ran out of memory", "Let the class's pools use larger types"),
    (
        r"unknown flag|failed to (parse|validate|load) kubelet|unknown reserved.* labels",
        "the kubelet refuses its flags or configuration",
        "Check the class's kubelet settings and user data, and the pool's labels",
    ),
    (
        r"UnauthorizedOperation|AccessDenied|no EC2 IMDS role",
        "the node's role lacks a right",
        "Give the node role the policies of a worker node",
    ),
    (
        r"no such host|could not resolve host|failure in name resolution",
        "the node cannot resolve a name",
        "Check the network's DNS, and CLUSTER_ENDPOINT",
    ),
    (
        r"x509:|certificate verify failed",
        "the node does not trust the API server's certificate",
        "Check the cluster's CA, and CLUSTER_ENDPOINT",
    ),
    (
        r"\bUnauthorized\b|asked for the client to provide credentials|is forbidden: User",
        "the API server refuses the node's credentials",
        "On AWS, give the node role an access entry or a line in aws-auth. On Azure, check the bootstrap token",
    ),
    (
        r"i/o timeout|connection timed out|no route to host|network is unreachable|context deadline exceeded",
        "the node cannot reach the API server or another service",
        "Check the subnet's routes and the security groups",
    ),
    (
        r"failed to run module scripts.user|failed to start.*(nodeadm|nodeup|cloud-final)",
        "the boot script failed",
        _REPORT,
    ),
)


def likely_cause(boot: BootReport) -> tuple[str, str]:
    """The cause, and its fix."""
    if boot.failure:
        return f"the cloud reports: {boot.failure}", "Mend what the cloud names"
    lines = boot.console.splitlines()
    for pattern, cause, fix in _SIGNS:
        if line := next((each for each in reversed(lines) if re.search(pattern, each, re.IGNORECASE)), None):
            return f'it seems that {cause}: "{line.strip()[:300]}"', fix
    if boot.why_no_console:
        return f"its console cannot be read: {boot.why_no_console}", "Grant the right to read it, and try again"
    if not lines:
        return "its console is empty, so it may not have booted", "Check the image, or raise --launch-timeout"
    return "its console shows no known fault, so suspect its credentials or its route to the API server", _REPORT
