"""Azure virtual machines, through the management SDKs."""
