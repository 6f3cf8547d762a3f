"""What can be done with runs and users from outside, and the webhook."""
