"""Schema inference: which features hold the image and the label, and in what form."""
