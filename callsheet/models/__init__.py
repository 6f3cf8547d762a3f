"""Talking to a model: prompts, the wire format and reading its replies."""
