"""What pods ask of those nodes and of each other."""
