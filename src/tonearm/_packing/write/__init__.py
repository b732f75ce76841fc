"""From labelled images to records, and from records to shards."""
