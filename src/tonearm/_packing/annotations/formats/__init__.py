"""A reader for each kind of annotation file."""
