"""Which runs may call a model now, and on which replica. It is pure: time is an argument."""
