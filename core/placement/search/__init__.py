"""Builds a plan: pods go to hosts and domains, then to new nodes, and the rest are explained."""
