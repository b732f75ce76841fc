"""From paths to pictures and labels: shards, splits, schema and class names."""
