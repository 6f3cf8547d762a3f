"""Running each kind of tool."""
