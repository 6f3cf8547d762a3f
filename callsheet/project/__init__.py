"""Loading and checking a project, and compiling its crews."""
