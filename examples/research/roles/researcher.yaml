role: Researcher
goal: Look facts up in the almanac
tools: [almanac]
