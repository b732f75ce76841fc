"""`train`: the loop, its checkpoints and its logs."""
