"""All that a project stores: in Redis, in the archive and in the index. See `store.py`."""
