"""Taps carry a topic out of the log as CloudEvents. Each is a reader of its own, so none can slow the controller."""
