"""The Kubernetes API: watches, writes and the Lease."""
