"""What the console says of a run, on its own page and beside each of its waits."""

from callsheet.base.errors import Problem
from callsheet.base.secrecy import masker, without_secrets
from callsheet.base.values import Frozen, JsonObject
from callsheet.contracts import events as e
from callsheet.contracts.runs import Waiting
from callsheet.engine.fold import legal
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.state import State
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store


class RunFacts(Frozen):
    """`said` are the user's own words since the request. One that is `stopping` has yet to end."""

    tenant: str
    user: str | None
    conversation: str | None
    started_by: str | None
    trace_id: str
    began: float
    ended: float | None
    message: str | None
    input: JsonObject
    said: list[str]
    stopping: Problem | None
    resumable: bool


class PastDecision(Frozen):
    """It has no time until the run has read it. `staff` have made it in the user's place."""

    waiting_id: str
    decision: str
    by: str | None
    text: str | None
    staff: bool = False
    at: float | None


def decisions_of(store: Store, snapshot: Snapshot) -> list[PastDecision]:
    events: list[tuple[e.Event, float | None]] = [(x.event, x.at) for x in snapshot.entries]
    events += ((each, None) for each in unread(store, snapshot))
    mask, fields = masker(), set(PastDecision.model_fields)
    return [
        PastDecision(at=at, **without_secrets(event.model_dump(include=fields), mask))
        for event, at in events
        if isinstance(event, e.Decided)
    ]


def as_asked(state: State, wait_id: str) -> Waiting:
    asked = state.waits.asked[wait_id]
    if asked.kind != "question":
        return asked
    return Waiting.model_validate(masked_for(state, asked.model_dump()))


def unread(store: Store, snapshot: Snapshot) -> list[e.Event]:
    """What has been sent to the run, and is not yet in its journal."""
    posted = store.journal.open_messages(snapshot.run_id, snapshot.inbox.items())
    return [each for each in posted.values() if each]


def facts_of(store: Store, snapshot: Snapshot, state: State) -> RunFacts:
    first, posted = state.accepted, unread(store, snapshot)
    message, given = first.message, state.input
    if state.definition.routes:
        given = first.input["given"]
    if state.definition.digest != first.definition or state.definition.routes:
        message = first.input["message"]
    stops = [each for each in (state.lifecycle.stop, *posted) if isinstance(each, e.StopRequested)]
    answers = (snapshot.entries[seq].event for seq in state.memory.answers)
    said = [each.text for each in answers if isinstance(each, e.Decided) and not each.staff]
    asked = {"message": message, "input": given, "said": said}
    stopped = bool(state.end) and legal(state, e.RunResumed(by=None))
    return RunFacts(
        tenant=first.tenant,
        user=first.user,
        conversation=first.conversation,
        started_by=snapshot.fields.get("started_by"),
        trace_id=state.caller.trace_id,
        began=state.clock.began,
        ended=state.now if state.end else None,
        stopping=stops[0].reason if stops and not state.end else None,
        resumable=stopped and not posted,
        **without_secrets(asked, masker()),
    )
