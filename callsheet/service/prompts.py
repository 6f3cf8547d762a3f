"""The prompt that a model was sent. It is built again, and checked against its recorded digest."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from callsheet.actors.state import read_thread
from callsheet.base.secrecy import masker, without_secrets
from callsheet.base.values import Json, JsonObject
from callsheet.contracts import events as e
from callsheet.engine.commands import AskModel
from callsheet.engine.fold import fold
from callsheet.engine.requests import plan_for
from callsheet.models import thoughts
from callsheet.models.client import ModelError
from callsheet.models.formats import FORMATS, Traits
from callsheet.models.prompts.attachments import Attachments, DocumentCache
from callsheet.models.prompts.prompt import Prompt
from callsheet.models.prompts.wire import alternating
from callsheet.roles.settings import ModelSpec
from callsheet.store.runs.snapshot import Snapshot
from callsheet.store.store import Store

_NO_RECORD = "The release that took this step kept no record of its prompt."
_THREAD_GONE = "The conversation's earlier turns, which it began with, are no longer stored."
_CHANGED = "Callsheet now words it differently, or a file that it held is no longer stored."


class Shown(NamedTuple):
    prompt: JsonObject | None = None
    differs: str | None = None  # Why it may not be what was sent.


async def sent_prompt(
    store: Store, run: Snapshot, seq: int, models: Mapping[str, ModelSpec]
) -> Shown:
    """For the event at `seq`. The project's `models` serve only for one that has no record."""
    event = run.entries[seq].event
    if not isinstance(event, e.ModelReplied | e.ModelFailed):
        return Shown()
    if not (sent := event.prompt):
        if isinstance(event, e.ModelFailed):  # It may never have been sent.
            return Shown()
        hosted = event.model in models and models[event.model].hosted
        sent = e.SentPrompt(events=seq, digest="", hosted=hosted)
    definition = await store.catalog.definition(run.accepted.definition, run.definition)
    state = fold(definition, run.entries[: sent["events"]])
    await read_thread(store, state)
    plan = plan_for(state, AskModel(event.task, 0, 0, 0)).model_copy(update={"offer": None})
    model = ModelSpec.model_construct(
        source=event.model if sent.get("hosted") else None,
        provider=sent.get("provider"),
        name=sent.get("name"),
    )
    traits, thread = Traits(tools=FORMATS.get(sent.get("tool_format", ""))), state.memory.thread
    prompt = Prompt(state.tasks[event.task].definition, plan, model, traits=traits, thread=thread)
    body = alternating(prompt.body(sent.get("window")))
    if terms := sent.get("files"):
        files = Attachments(
            store.files.get, DocumentCache(), run.run_id, model, prompt.pseudonymizer
        )
        with contextlib.suppress(ModelError):
            body = await files.attached_again(body, terms)
    prompt.sent, differs = body, None
    if prompt.record(None, None)["digest"] != sent["digest"]:
        lost = plan.thread and plan.thread.span.until and not plan.thread.size
        differs = _THREAD_GONE if lost else _CHANGED if event.prompt else _NO_RECORD
    body = thoughts.without_thoughts(body) if model.has_sdk else thoughts.as_chat(body)
    shown = {"messages": list(map(_without_bytes, body["messages"])), "tools": body.get("tools")}
    return Shown(without_secrets(shown, masker()), differs)


def _without_bytes(message: JsonObject) -> JsonObject:
    def shortened(part: Json) -> Json:
        if (kind := part["type"]) not in ("image_url", "file"):
            return part
        field = "url" if kind == "image_url" else "file_data"
        return part | {kind: part[kind] | {field: f"{part[kind][field].partition(',')[0]},…"}}

    parts = message.get("content")
    return (
        message | {"content": list(map(shortened, parts))} if isinstance(parts, list) else message
    )
