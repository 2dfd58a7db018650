"""What each cloud's node class and instance types mean. Other packages ask the registry."""
