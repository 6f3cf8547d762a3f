helper:
  role: Helper
  goal: Work on {topic}
  backstory: Old hand.
