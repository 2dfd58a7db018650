"""Capacity beyond one node for some pods: static pools, overlays, buffers and devices."""
