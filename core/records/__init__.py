"""What the log holds: changes, commands, plans, moves, decisions and roll-ups."""
