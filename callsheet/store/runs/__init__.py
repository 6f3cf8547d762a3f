"""Runs in Redis: their journals, queue, inboxes, files and secrets."""
