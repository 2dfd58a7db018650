"""What `headrace replay` makes of the journal."""
