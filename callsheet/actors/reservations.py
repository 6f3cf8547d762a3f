"""Business keys: getting a `once_per` key or a lock for a call, or finding out why not."""

import asyncio
import contextlib
from collections import Counter

from callsheet.contracts import events as e
from callsheet.contracts.errors import NotFound, Problem
from callsheet.contracts.messages import Caller
from callsheet.contracts.values import dumps, shorten
from callsheet.engine.fold_calls import ALREADY_DONE
from callsheet.store.business_keys import Holder
from callsheet.store.store import Store


async def reserve(store: Store, caller: Caller, call: int, key: str, wait: bool) -> e.Event:
    mine, pause = Holder(caller.run_id, call), 0.01
    read: Counter[Holder] = Counter()
    while True:
        holder, done = await store.business_keys.reserve(key, mine)
        if holder == mine:
            return e.KeyReserved(call=call, key=key)
        if done:
            message = f"This has already been done{await _earlier_result(store, caller, holder)}."
            return e.CallRefused(call=call, problem=Problem(code=ALREADY_DONE, message=message))
        news = await _events(store, holder, read[holder])
        read[holder] += len(news)
        if e.KeySettled(call=holder.call, key=key, done=False) in news:
            # Its run has let go of the key, so a runner that had lost its lease made this
            # reservation afterwards, and no write can come of it.
            await store.business_keys.settle(key, holder, done=False)
        elif not wait:
            return e.KeyBusy(call=call, key=key, detail=f"Run {holder.run_id} holds it.")
        else:
            await asyncio.sleep(pause := min(0.5, pause * 2))


async def _events(store: Store, holder: Holder, start: int = 0) -> list[e.Event]:
    with contextlib.suppress(NotFound):
        return [entry.event for entry in await store.journal.read(holder.run_id, start)]
    return []


async def _earlier_result(store: Store, caller: Caller, holder: Holder) -> str:
    """Shown only to the same user. Two runs without a user are not known to be the same."""
    if caller.user is None and holder.run_id != caller.run_id:
        return ""
    for event in await _events(store, holder):
        if isinstance(event, e.RunAccepted) and event.user != caller.user:
            break
        if isinstance(event, e.ToolReturned) and event.call == holder.call:
            return f", with the result {shorten(dumps(event.result), 1000)}"
    return ""
