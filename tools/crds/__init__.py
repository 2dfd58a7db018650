"""The CustomResourceDefinitions, generated from the types that Headrace decodes."""

from headrace.tools.crds.definitions import definitions

__all__ = ["definitions"]
