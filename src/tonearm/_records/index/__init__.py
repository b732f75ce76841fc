"""Building each shard's index, and keeping it in the cache or beside the shard."""
