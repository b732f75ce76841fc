"""Building and opening models, whatever their source."""
