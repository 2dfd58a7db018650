"""Voluntary disruption and repair: which nodes may go, which should, and how they leave."""
