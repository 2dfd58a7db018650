"""Reading the manifests given with `-f`."""

from headrace.cli.manifests.documents import Document
from headrace.cli.manifests.loader import Manifests, load_manifests, parse_manifests

__all__ = ["Document", "Manifests", "load_manifests", "parse_manifests"]
