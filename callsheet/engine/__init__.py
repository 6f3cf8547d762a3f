"""The fold and the decisions. Pure: no I/O, no clock, no randomness."""
