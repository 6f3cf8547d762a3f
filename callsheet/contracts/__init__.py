"""The shared vocabulary: tasks, tools, rules, messages, events and errors."""
