"""The fold, and the wiring that says which controller hears of what."""
