"""`headrace convert`: older Karpenter resources and kOps instance groups as v1 manifests."""

from headrace.tools.convert.conversion import Conversion, convert_files

__all__ = ["Conversion", "convert_files"]
