"""What `callsheet check` looks for."""
