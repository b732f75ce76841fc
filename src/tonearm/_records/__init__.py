"""TFRecord files as numbered payloads. Nothing here knows of images."""
