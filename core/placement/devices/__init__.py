"""Dynamic resource allocation. It is only rehearsed here: kube-scheduler makes every real allocation."""
