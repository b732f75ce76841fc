"""A recipe as a function of one picture, outside any Loader."""
