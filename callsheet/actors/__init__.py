"""The runner, planner, executor, governor and auditor, and the mailbox between them."""
