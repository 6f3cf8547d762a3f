"""What has left Redis, as files."""
