"""Models to take away: `load_model` and `export`."""
