"""Schema inference: which features hold the picture and the label, and in what form."""
