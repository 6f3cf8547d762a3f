"""Redis itself: the connection, failover, pub/sub, its memory and its files."""
