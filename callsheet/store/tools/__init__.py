"""What guards a tool's calls: intents, `once_per` keys, breakers and cached results."""
