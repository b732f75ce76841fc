"""From paths to images and labels: shards, splits, schema and class names."""
