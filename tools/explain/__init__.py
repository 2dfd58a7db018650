"""Why, or why not: what `headrace explain` answers."""
