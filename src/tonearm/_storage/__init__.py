"""Where bytes lie: local files, object stores, and the cache folder."""
