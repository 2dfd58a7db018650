"""Prometheus metrics. They are worked out beside the fold, from its state and outputs, and never feed back into it."""
