"""Seeded faults around the real controller, and the invariants that must survive them."""
