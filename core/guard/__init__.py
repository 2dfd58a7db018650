"""What protects a node or a pod, and which protection each cause may pass."""
