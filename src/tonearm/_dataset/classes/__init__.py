"""Class names, from the records and from the files beside them."""
