"""Errors, quantities, times and schedules. Nothing here knows of Kubernetes objects."""
