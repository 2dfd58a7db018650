"""Decides where pods go: on hosts that exist or are booting, and on the cheapest new nodes that hold the rest."""

from headrace.core.placement.placer import Placer

__all__ = ["Placer"]
