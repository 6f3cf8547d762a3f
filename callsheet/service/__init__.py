"""The backend: what can be done with runs, users and keys from outside. And the webhook."""
