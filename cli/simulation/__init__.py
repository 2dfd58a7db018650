"""`headrace simulate`: the whole pipeline on an in-memory cluster and cloud, in virtual time."""

# A Monday. It is fixed so that a run can be repeated.
START = "2026-01-05T00:00:00Z"
