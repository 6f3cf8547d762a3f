"""Other runs' changes to the thing that a call is about, for whoever has to decide on that call."""

import asyncio
import re
from collections.abc import Iterable
from itertools import islice

from callsheet.actors.state import state_of
from callsheet.base.errors import Conflict, NotFound, Unavailable
from callsheet.base.secrecy import masker, without_secrets
from callsheet.base.values import Frozen, JsonObject, texts_in
from callsheet.contracts import events as e
from callsheet.contracts.runs import RunFilter, RunSummary
from callsheet.contracts.subjects import folded, id_parts
from callsheet.engine.changes import VALUE_CHARS, rejections
from callsheet.engine.nodes.tool import Call
from callsheet.engine.policy.writes.similarity import may_be_one
from callsheet.engine.state import State
from callsheet.service.local import LocalBackend
from callsheet.store.runs.chain import BrokenJournal

_SECONDS, _MOST_NAMES, _LOOKED_AT, _READ, _SHOWN = 3, 5, 100, 20, 5
_MADE = ("done", "unknown", "under_way")
_Names = dict[str, str]  # Identifiers, each with the argument that has it.


class Rejection(Frozen):
    run: str
    tool: str
    args: JsonObject
    by: str | None
    text: str | None
    at: float


class Related(Frozen):
    """Unless it is `complete`, the index of runs was away or behind."""

    runs: list[RunSummary] = []
    rejections: list[Rejection] = []
    complete: bool = True


async def related_runs(backend: LocalBackend, state: State, calls: Iterable[Call]) -> Related:
    """By each call's first identifier. Those that have made a change come first.

    Rejections are read from the journals, which have their notes. This run's own are among them.
    """
    targets = (each.subject(each.spec).target for each in calls if each.spec and each.acts)
    firsts = (next(iter(each.items())) for each in targets if each)
    ids = {x: argument for argument, values in firsts for x in values}
    tenant, names = state.accepted.tenant, dict(islice(ids.items(), _MOST_NAMES))
    numbers = (rest for prefix, rest in map(id_parts, names) if prefix)
    words = dict.fromkeys([*names, *numbers])
    wanted = (RunFilter(q=each[:256], tenant=tenant, limit=_LOOKED_AT) for each in words)
    own = await _rejections(backend, state.caller.run_id, names) if rejections(state) else []
    try:
        pages = await asyncio.wait_for(asyncio.gather(*map(backend.page, wanted)), _SECONDS)
    except (Conflict, Unavailable, TimeoutError):
        return Related(rejections=own[-_SHOWN:], complete=False)
    others = {run.id: run for page in pages for run in page.runs if run.id != state.caller.run_id}
    found = list(filter(None, (_narrowed(run, names) for run in others.values())))
    found.sort(key=lambda run: not any(each.state in _MADE for each in run.changes or ()))
    refused = [run.id for run in others.values() if run.rejections]
    read = await asyncio.gather(*(_rejections(backend, each, names) for each in refused[:_READ]))
    latest = sorted((x for each in (own, *read) for x in each), key=lambda each: -each.at)
    complete = len(refused) <= _READ and not any(page.partial for page in pages)
    return Related(runs=found[:_SHOWN], rejections=latest[:_SHOWN], complete=complete)


async def _rejections(backend: LocalBackend, run_id: str, names: _Names) -> list[Rejection]:
    try:
        state = await state_of(backend.store, snapshot := await backend.snapshot(run_id))
    except (NotFound, BrokenJournal):
        return []
    times = {x.event.waiting_id: x.at for x in snapshot.entries if isinstance(x.event, e.Decided)}
    return [
        Rejection(
            run=run_id,
            tool=asked.tool or "",
            by=decided.by,
            at=times[asked.id],
            **without_secrets({"args": asked.args or {}, "text": decided.text}, masker()),
        )
        for asked, decided in rejections(state)
        if _mention(asked.args or {}, names)
    ]


def _mention(args: JsonObject, names: _Names) -> bool:
    """Whether one is there respelt, cut short or whole, so that BK-10 is not in BK-107."""
    if any(may_be_one(x, folded(args[name])) for x, name in names.items() if name in args):
        return True
    whole = re.compile("|".join(rf"(?<![^\W_]){re.escape(each)}(?![^\W_])" for each in names))
    cut = {folded(f"{each[: VALUE_CHARS - 1]}…") for each in names}
    return bool(names) and any(x in cut or whole.search(x) for x in map(folded, texts_in(args)))


def _narrowed(run: RunSummary, names: _Names) -> RunSummary | None:
    """With only its changes to those things. One that has more than it lists may be among them."""
    changes = [each for each in run.changes or () if _mention(each.args, names)]
    return run.model_copy(update={"changes": changes}) if changes or run.more_changes else None
