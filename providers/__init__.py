"""The outside world: Kubernetes and the clouds."""
