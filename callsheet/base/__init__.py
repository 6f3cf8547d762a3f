"""Values, errors and ids. It knows nothing of crews."""
