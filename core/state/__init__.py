"""The cluster, what the controllers remember, and the checkpoint format of both."""
