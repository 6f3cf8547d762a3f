# Rules can tell whether a refund is allowed, but not whether it is wanted. A role with no tools
# reads that first.
agent: receptionist
description: |-
  The customer says: "{complaint}"
  Which kind of message is it?
output:
  kind: {enum: [refund, complaint, replacement, repair, no refund, question, praise]}
