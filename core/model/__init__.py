"""Pods, hosts, offerings, requirements, selectors and settings, as Headrace thinks of them."""
