"""What the log's records and checkpoints are made of.

Tags and field names are stored, and so is the order of an array-like struct's fields. To rename a field in Python, keep
its stored name with `msgspec.field(name=...)`. To retire one, list it in `core.migrations`.
"""

import msgspec


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Refuses a stored name that it does not know, which would otherwise lose state in silence."""


class MutableStrict(msgspec.Struct, forbid_unknown_fields=True):
    """The same, for state that the fold changes in place."""
