"""Decisions: API types, cluster state, placement, disruption and lifecycle. No I/O, clock or randomness."""
