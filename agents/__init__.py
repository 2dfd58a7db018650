"""The agents. `topology.py` shows how they are joined."""
