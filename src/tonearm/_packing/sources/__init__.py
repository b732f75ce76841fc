"""The kinds of source that `pack` reads, one a module."""
