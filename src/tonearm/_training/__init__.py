"""Training, evaluating and predicting: the only part that needs PyTorch."""
