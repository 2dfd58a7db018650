"""What every controller works with: its context, conditions, events and the way to destroy."""
