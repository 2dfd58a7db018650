"""A machine's life, from its launch to the end of its instance."""
