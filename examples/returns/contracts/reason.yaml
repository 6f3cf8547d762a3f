# The one judgement in the process, and its one model call.
agent: reader
description: |-
  A customer sends an order back, and says: "{message}"
  Why is it coming back?
context: []
output:
  reason: {enum: [damaged, wrong item, changed mind]}
