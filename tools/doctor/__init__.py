"""`headrace doctor`: whether a controller could work here, and whether its nodes would join."""
