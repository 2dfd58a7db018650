"""Asks the consolidator and the repairer, admits their moves, and carries them out or undoes them."""
