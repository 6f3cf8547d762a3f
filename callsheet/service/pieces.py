"""Following a run's stream, which is read from its journal and so can be taken up anywhere."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING

from callsheet.base.heavy import off_loop
from callsheet.base.values import as_text
from callsheet.contracts import events as e
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.runs import ACTIVE, ENDED, Run
from callsheet.service.redaction import redacted
from callsheet.store.redis.signals import wait_for_hint
from callsheet.store.runs.snapshot import Snapshot

if TYPE_CHECKING:
    from callsheet.service.local import LocalBackend


PAGE_BYTES = 250_000


async def follow_events(
    backend: "LocalBackend", run_id: str, start: int, closing: asyncio.Event | None
) -> AsyncGenerator[e.Entry, None]:
    """A page at a time, so that a slow reader holds no more than that."""
    store, changed = backend.store, asyncio.Event()
    first = await backend.head(run_id)

    async def read() -> tuple[deque[e.Entry], bool, bool]:
        async with store.journal.page_readers.one():
            page, more = await store.journal.page(run_id, start, PAGE_BYTES)
            shown = await off_loop(page.size, redacted, backend.grant, first, page.entries)
        return deque(shown), more, page.status in ENDED

    async with store.signals.listen(store.keys.run(run_id), lambda _: changed.set()):
        while True:
            entries, more, ended = await read()
            start += len(entries)
            while entries:
                yield entries.popleft()
            if not more and (ended or (closing and closing.is_set())):
                return
            if not more:
                await wait_for_hint(changed, at_most=2)


async def follow(
    backend: "LocalBackend",
    run_id: str,
    after: int | None,
    closing: asyncio.Event | None,
    one_reply: bool = False,
) -> AsyncGenerator[Piece, None]:
    """With `one_reply`, it stops at the first wait, even if the run has gone on since."""
    store, changed = backend.store, asyncio.Event()
    async with contextlib.AsyncExitStack() as exits:
        hints = store.signals.listen(store.keys.run(run_id), lambda _: changed.set())
        await exits.enter_async_context(hints)
        first = (news := await backend.snapshot(run_id)).part(0, most=1)
        after = start = _last_pause(news) if after is None else after
        driving = asyncio.create_task(backend.wait(run_id)) if backend.runners else None
        if driving:  # Nothing else has this backend's runners take the run.
            driving.add_done_callback(lambda _: changed.set())
            exits.callback(driving.cancel)
        while driving or news.status in ACTIVE:
            if one_reply and _next_wait(news, after):
                news = await store.journal.snapshot(run_id)
                break
            ready = list(_pieces(backend, first, news.entries, after))
            after = max(after, news.entries[-1].seq) if news.entries else after
            del news  # A slow reader must not keep a whole journal.
            for piece in ready:
                yield piece
            if driving and driving.done():
                driving.result()
                driving = None
            elif closing and closing.is_set():
                return
            else:
                await wait_for_hint(changed, at_most=2)
            news = await store.journal.snapshot(run_id, after + 1)
            if not driving and news.status not in ACTIVE:  # With all that its report needs.
                news = await store.journal.snapshot(run_id)
        if one_reply and (wait := _next_wait(news, after)):
            news = _until(news, wait)
        run, last = await backend.read_report(news), news.entries[-1].seq
    ready = list(_pieces(backend, first, news.entries, after))
    del news
    for piece in ready:
        yield piece
    if not first.accepted.stream and start < last:
        for piece in _whole_output(run, last):
            yield piece
    yield Piece(type="wait" if run.status == "waiting" else "end", run_id=run_id, seq=last, run=run)


async def at_wait(backend: "LocalBackend", run: Snapshot, seq: int) -> Run:
    """The run as it was at a wait."""
    return await backend.read_report(_until(run, seq))


def _next_wait(run: Snapshot, after: int) -> int | None:
    waits = (each.seq for each in run.entries if isinstance(each.event, e.RunWaiting))
    return next((seq for seq in waits if seq > after), None)


def _until(run: Snapshot, wait: int) -> Snapshot:
    return Snapshot(
        run_id=run.run_id,
        fields=run.fields | {"status": "waiting"},
        records=run.records[: wait + 1],
        values=run.values,
        definition=run.definition,
    )


def _last_pause(run: Snapshot) -> int:
    """Where the run last waited or ended, apart from where it stands now."""
    passed = run.entries if run.status in ACTIVE else run.entries[:-1]
    pauses = (each.seq for each in passed if isinstance(each.event, e.RunWaiting | e.RunEnded))
    return max(pauses, default=-1)


def _pieces(
    backend: "LocalBackend", run: Snapshot, entries: list[e.Entry], after: int
) -> Iterator[Piece]:
    if backend.grant and not backend.grant.sees_content(run.fields.get("started_by")):
        return
    new = [x for x in entries if x.seq > after and isinstance(x.event, e.AnyStreamEvent)]
    for entry in redacted(backend.grant, run, new) if new else ():
        told = entry.event.model_dump(exclude={"type", "reply"})
        yield Piece(
            type="text" if "text" in told else "tool", run_id=run.run_id, seq=entry.seq, **told
        )


def _whole_output(run: Run, seq: int) -> Iterator[Piece]:
    """For a run that was not started as a stream."""
    if run.status in ("completed", "degraded") and run.output not in (None, ""):
        text, structured = as_text(run.output), not isinstance(run.output, str)
        yield Piece(type="text", run_id=run.id, seq=seq, text=text, structured=structured)
