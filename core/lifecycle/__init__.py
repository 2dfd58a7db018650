"""A machine's life, from the batch that asks for it to the end of its instance."""
