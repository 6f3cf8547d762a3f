"""The decisions that concern every kind of node, one module each."""
