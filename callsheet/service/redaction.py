"""What is left out of a run's events for whoever reads them."""

from callsheet.base.secrecy import masker, without_secrets
from callsheet.contracts import events as e
from callsheet.contracts.access import Grant
from callsheet.engine.policy.conversation import thread
from callsheet.store.runs.snapshot import Snapshot

_HIDDEN = "Details are hidden from this key. The operator's key shows them."


def sees_earlier_turns(grant: Grant | None, run: Snapshot) -> bool:
    """A run that a key with more crews started may have recalled those crews' turns."""
    if not grant or grant.crews is None:
        return True
    return not run.accepted.conversation or grant.has_crews(run.accepted.crews)


def redacted(grant: Grant | None, run: Snapshot, entries: list[e.Entry]) -> list[e.Entry]:
    """Without secrets and, for any but the operator, without details."""
    if not sees_earlier_turns(grant, run):
        entries = [x.model_copy(update={"event": _without_turns(x.event)}) for x in entries]
    mask, operator, shown = masker(), not grant or grant.is_operator, []
    for entry in entries:
        told = without_secrets(whole := entry.event.model_dump(), mask)
        told |= {"detail": _HIDDEN} if told.get("detail") and not operator else {}
        event = entry.event if told == whole else type(entry.event).model_validate(told)
        shown.append(entry if told == whole else entry.model_copy(update={"event": event}))
    return shown


def _without_turns(event: e.Event) -> e.Event:
    if isinstance(event, e.ConversationRecalled | e.CallsRecalled):
        return type(event)()
    subtask = f"{getattr(event, 'task', '')}/{getattr(event, 'slot', '')}".rstrip("/")
    if subtask.endswith(f"/{thread.SUMMARY}"):
        texts = type(event).model_fields.keys() & {"text", "answer", "output"}
        return event.model_copy(update=dict.fromkeys(texts, ""))
    return event
