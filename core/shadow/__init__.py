"""Shadow mode: what Headrace would do in a cluster that something else scales."""
