"""Several datasets as one, each of which keeps its own layout and numbering."""
