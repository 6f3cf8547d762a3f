"""Checking free text against the records."""
