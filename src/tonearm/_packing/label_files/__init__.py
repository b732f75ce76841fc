"""Reading CSV, text and JSON label files, and matching their rows to images."""
