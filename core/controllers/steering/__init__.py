"""Holds a new node closed while its planned pods are bound to it."""
