"""Reading the manifests given with `-f`."""

from headrace.tools.manifests.documents import Document
from headrace.tools.manifests.loader import Manifests, load_manifests, parse_manifests

__all__ = ["Document", "Manifests", "load_manifests", "parse_manifests"]
