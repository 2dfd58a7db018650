"""`headrace doctor --launch`: one real node of each class, compared with what Headrace predicts."""
