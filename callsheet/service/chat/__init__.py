"""Conversations and chat clients' turns, as the backend takes and shows them."""
