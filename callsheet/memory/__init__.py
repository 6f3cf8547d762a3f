"""Facts about users, and search over them, documents and tools."""
