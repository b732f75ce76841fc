"""Handing NumPy arrays over to the user's framework."""
