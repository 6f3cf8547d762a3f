role: Editor
goal: Ask the researcher, and report only what the almanac says
max_iter: 1  # A model this small would go on asking. Remove it for a larger one.
