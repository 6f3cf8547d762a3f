"""Business keys: getting a `once_per` key for a call, or finding out why it cannot have it."""

import asyncio

from callsheet.contracts import events as e
from callsheet.contracts.errors import NotFound, Problem
from callsheet.contracts.messages import Caller
from callsheet.contracts.runs import ENDED
from callsheet.contracts.values import dumps, shorten
from callsheet.engine.fold import ALREADY_DONE
from callsheet.store.business_keys import Holder
from callsheet.store.store import Store


async def reserve(store: Store, caller: Caller, call: int, key: str, wait: bool) -> e.Event:
    mine, pause = Holder(caller.run_id, call), 0.01
    while True:
        holder, done = await store.business_keys.reserve(key, mine)
        if holder == mine:
            return e.KeyReserved(call=call)
        if done:
            message = f"This has already been done{await _earlier_result(store, caller, holder)}."
            return e.CallRefused(call=call, problem=Problem(code=ALREADY_DONE, message=message))
        if await _has_ended(store, holder.run_id):
            # A run settles its keys before it ends, so a runner that had lost its lease made
            # this reservation, and no write came of it.
            await store.business_keys.settle(key, holder, done=False)
        elif not wait:
            return e.KeyBusy(call=call, detail=f"Run {holder.run_id} holds it.")
        else:
            await asyncio.sleep(pause := min(0.5, pause * 2))


async def _has_ended(store: Store, run_id: str) -> bool:
    try:
        return (await store.catalog.summary(run_id)).status in ENDED
    except NotFound:
        return False  # What became of its write is unknown, so the key stays reserved.


async def _earlier_result(store: Store, caller: Caller, holder: Holder) -> str:
    """Shown only to the same user. Two runs without a user are not known to be the same."""
    try:
        owner = await store.catalog.summary(holder.run_id)
        if holder.run_id == caller.run_id or (
            caller.user is not None and owner.user == caller.user
        ):
            for entry in await store.journal.read(holder.run_id):
                if isinstance(entry.event, e.ToolReturned) and entry.event.call == holder.call:
                    return f", with the result {shorten(dumps(entry.event.result), 1000)}"
    except NotFound:
        pass
    return ""
