"""From records back to image files, with their classes and annotations."""
