gather:
  description: TASK-a {loud}
  expected_output: Text
  agent: helper
condense:
  description: TASK-b TYPED
  expected_output: A note
  agent: helper
