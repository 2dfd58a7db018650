"""Runs Faust on either log. Every use of Faust's private API is here."""
