"""The codes of refusals that more than one part of the engine has to know."""

ALREADY_DONE = "already_done"
OUTCOME_UNKNOWN = "outcome_unknown"
DUPLICATE = "duplicate_write"
UNCLEAR_REPEAT = "unclear_repeat"
NOT_AGAIN = "not_again"
NOT_CONFIRMED = "not_confirmed"
WITHDRAWN = "tool_withdrawn"
GUARDRAIL_FAILED = "guardrail_failed"
NEVER_RETURNED = "never_returned"
TOOL_DOWN = "tool_down"
FALSE_CLAIM = "false_claim"

REJECTED = "rejected"
NOT_APPROVED = (REJECTED, "expired")
EVIDENCE = (ALREADY_DONE, NOT_CONFIRMED, *NOT_APPROVED)  # Ours that an outcome can rest on.
# These are no fault of the reply, so they do not use up the model's corrections.
BLAMELESS = (*EVIDENCE, NOT_AGAIN, "stopped")
