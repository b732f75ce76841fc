"""`evaluate` and `predict`."""
