"""Everything that is kept in Redis, and the local server."""
