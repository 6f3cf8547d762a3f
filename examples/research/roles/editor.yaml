role: Editor
goal: Ask the researcher, and report only what the almanac says
