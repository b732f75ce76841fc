"""Binding each of `tonearm.targets` to the records of a split, and reading its values."""
