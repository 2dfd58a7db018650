"""Capacity beyond one node for some pods: static pools, overlays and buffers."""
