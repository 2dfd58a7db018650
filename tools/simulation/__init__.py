"""`headrace simulate`: the whole pipeline on an in-memory cluster and cloud, in virtual time."""

# A Monday. It is fixed so that a run can be repeated.
START = "2026-01-05T00:00:00Z"
# About what a small control plane manages. Pods that all came at once would pack better than real ones do.
PODS_PER_SECOND = 50
