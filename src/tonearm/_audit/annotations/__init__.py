"""Checking and measuring the targets of a set."""
