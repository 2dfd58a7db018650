"""Commands, manifest reading, and output for people."""
