"""Defining and running crews from Python."""
