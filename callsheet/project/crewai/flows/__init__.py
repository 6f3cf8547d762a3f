"""CrewAI's flows: reading them, and running their steps in an executor."""
