"""A recipe as a function of one image, outside any Loader."""
