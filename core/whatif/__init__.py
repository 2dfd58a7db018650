"""Clusters that are built outside the fold, and what Headrace would do in them."""
