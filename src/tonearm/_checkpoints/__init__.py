"""Reading TensorFlow's checkpoints. This needs neither TensorFlow nor PyTorch."""
