"""The Faust app, its tables and its agents."""
