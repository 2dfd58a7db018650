"""Reads Karpenter's settings, at the start and again from a ConfigMap."""
