"""The labels and annotations of image files, in the formats that people keep them in."""
