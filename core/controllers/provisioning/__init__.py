"""From pending pods to claims: batches, admission of plans, and reservations."""
