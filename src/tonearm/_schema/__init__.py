"""What the stored features mean, as plain values."""
