"""Instance types, their prices, and what each cloud leaves allocatable."""
