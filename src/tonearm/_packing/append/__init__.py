"""Adding to a packed set, whose records keep their numbers, classes and splits."""
