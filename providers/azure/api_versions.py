"""The versions of ARM's APIs that Headrace speaks. Left to the SDK, they would change with each release of it."""

import re
from typing import Any

from azure.core.pipeline import PipelineRequest
from azure.core.pipeline.policies import SansIOHTTPPolicy

# The first that is a part of the path applies.
_VERSIONS = {
    "/providers/microsoft.compute/skus": "2021-07-01",
    "/providers/microsoft.compute/galleries/": "2026-03-03",
    "/communitygalleries/": "2026-03-03",
    "/providers/microsoft.compute/diskencryptionsets/": "2026-03-02",
    "/providers/microsoft.compute/": "2026-04-01",
    "/providers/microsoft.network/": "2026-05-01",
    "/providers/microsoft.resourcegraph/": "2021-03-01",
    # Only previews list node images, and AKS retires each after about a year.
    "/providers/microsoft.containerservice/": "2026-04-02-preview",
}
_OPERATION = re.compile(r"/locations/[^/]+/\w*operation\w*/")


class PinnedVersions(SansIOHTTPPolicy[Any, Any]):
    def on_request(self, request: PipelineRequest[Any]) -> None:
        address, _, query = request.http_request.url.partition("?")
        version = next((version for part, version in _VERSIONS.items() if part in address.lower()), None)
        # The address of an operation is Azure's own, and signed.
        if version and not _OPERATION.search(address.lower()):
            others = [each for each in query.split("&") if each and not each.startswith("api-version=")]
            request.http_request.url = f"{address}?" + "&".join([f"api-version={version}", *others])
