"""What models are reminded of: users' facts, conversations and knowledge files."""
