"""AKSNodeClass, and what Azure sizes and images offer."""
