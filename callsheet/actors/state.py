"""A stored run as the engine sees it, and as its caller does."""

from callsheet.base.heavy import off_loop
from callsheet.contracts.runs import ACTIVE, ENDED, Feedback, Run
from callsheet.engine.fold import fold
from callsheet.engine.report import report
from callsheet.engine.state import State
from callsheet.store.memory.conversations import talk_of
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store


async def state_of(store: Store, snapshot: Snapshot) -> State:
    definition = await store.catalog.definition(snapshot.accepted.definition, snapshot.definition)
    return await off_loop(snapshot.size, lambda: fold(definition, snapshot.entries))


async def read_thread(store: Store, state: State) -> None:
    """A conversation's run needs its thread for its next step, and for its prompts."""
    if talk := talk_of(state.accepted):
        state.memory.thread, state.memory.view = await store.conversations.thread(talk), None
        if writers := state.memory.thread.writers:
            versions = state.definition.digest, *writers
            state.memory.renames = await store.keyed_tools.renames(*versions)


def run_of(store: Store, snapshot: Snapshot, state: State) -> Run:
    if snapshot.status in ENDED and not state.end:
        snapshot.verify(store.chain)  # It was given up as broken. This says how.
    inbox = snapshot.inbox.items() if state.waits.open else ()
    unread = store.journal.open_messages(snapshot.run_id, inbox).values()
    run = report(state, snapshot.status in ACTIVE and state.phase != "running", unread)
    if rated := snapshot.fields.get("feedback"):
        return run.model_copy(update={"feedback": Feedback.model_validate_json(rated)})
    return run
