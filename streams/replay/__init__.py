"""Folds a journal again, and checks it and the chain of decisions."""
