"""The Kubernetes and Karpenter objects, cut down to the fields that Headrace reads."""
