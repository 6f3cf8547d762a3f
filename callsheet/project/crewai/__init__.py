"""Reading CrewAI projects. Each shape is read into CrewAI's own keys, and those are translated."""
