"""`headrace detach`."""
