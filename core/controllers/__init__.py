"""What reconciles. Each controller looks at the state, and sends the commands that are missing."""
