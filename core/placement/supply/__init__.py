"""Where pods could run, as arrays: the hosts that exist, the nodes that pools could launch, and their limits."""
