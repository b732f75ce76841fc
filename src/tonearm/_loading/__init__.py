"""From a dataset to batches: order, threads, state and frameworks."""
