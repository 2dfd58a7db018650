"""`headrace simulate`: the whole pipeline on an in-memory cluster and cloud, in virtual time."""
