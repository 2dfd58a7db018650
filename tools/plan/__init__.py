"""`headrace plan`: what would happen to some manifests, or to a running cluster."""
