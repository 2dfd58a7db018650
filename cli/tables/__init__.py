"""Each tool's result, as people read it."""
