"""Pools and their classes: status, resolution, and setting a pool aside."""
