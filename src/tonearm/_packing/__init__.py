"""From the images and labels that users have to shards that any reader accepts."""
