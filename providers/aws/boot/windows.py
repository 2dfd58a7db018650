"""Windows boot data: one PowerShell block, the user's text first."""

import re

from headrace.providers.aws.boot.request import BootError, BootRequest, kubelet_flags, word

_BOOTSTRAP = r'& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1"'


def render(request: BootRequest) -> str:
    cluster, dns = request.cluster, request.kubelet.cluster_dns
    arguments = {
        "EKSClusterName": cluster.name,
        "APIServerEndpoint": cluster.endpoint,
        "Base64ClusterCA": cluster.ca_bundle,
        "KubeletExtraArgs": kubelet_flags(request),
        "DNSClusterIP": word(dns[0]) if dns else "",
    }
    call = " ".join([_BOOTSTRAP, *(f"-{name} {_quote(value)}" for name, value in arguments.items() if value)])
    # Text that brings its own tags would otherwise close the block before the node joins.
    own = re.sub(r"^\s*<powershell>|</powershell>\s*$", "", request.spec.user_data or "").strip()
    if "</powershell>" in own.lower():
        raise BootError("spec.userData closes the PowerShell block before the node joins. Give only the script")
    return "\n".join(filter(None, ["<powershell>", own, call, "</powershell>"]))


def _quote(text: str) -> str:
    """PowerShell also ends a single-quoted string at a typographic quote."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
