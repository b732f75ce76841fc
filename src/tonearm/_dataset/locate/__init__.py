"""From the paths and URLs that a user gives to the shards of each split."""
