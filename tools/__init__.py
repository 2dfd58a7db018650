"""What people run beside the controller."""
