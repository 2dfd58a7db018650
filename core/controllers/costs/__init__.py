"""What the nodes cost, hour by hour, and whose pods they held."""
