"""Business keys: getting a `once_per` key or a lock for a call, or finding out why not."""

import asyncio
import contextlib
import logging
from collections import Counter

from callsheet.base.errors import NotFound, Problem
from callsheet.base.values import dumps, shorten
from callsheet.contracts import events as e
from callsheet.contracts.messages import Caller
from callsheet.engine.codes import ALREADY_DONE
from callsheet.engine.commands import FreeKeys, ReserveKey, SettleKey
from callsheet.store.business_keys import Holder
from callsheet.store.store import Store

_HELD = "Run %s waits for a key that run %s holds. That one waits for a decision, or to be resumed."
_log = logging.getLogger(__name__)
_NONE = e.Spellings()


async def reserve(store: Store, caller: Caller, command: ReserveKey) -> e.Event:
    call, key, spellings = command.call, command.key, command.spellings or _NONE
    mine, keys = Holder(caller.run_id, call), store.business_keys
    used = await keys.used([*spellings.same, *spellings.alike])
    alike = False
    # The key itself comes after its other spellings, so that a refusal leaves nothing to release.
    for name in (*(each for each in spellings.same if each in used), key):
        if rival := await _rival(store, name, mine, command.wait, take=name == key):
            holder, done = rival
            if not done:
                return e.KeyBusy(call=call, key=key, detail=f"Run {holder.run_id} holds it.")
            message = f"This has already been done{await _earlier_result(store, caller, holder)}."
            return e.CallRefused(call=call, problem=Problem(code=ALREADY_DONE, message=message))
    for name in filter(None, (spellings.folded, *(x for x in spellings.alike if x in used))):
        if rival := await _rival(store, name, mine, command.wait, take=name == spellings.folded):
            if not rival[1]:
                return e.KeyBusy(call=call, key=key, detail=f"Run {rival[0].run_id} holds it.")
            alike = True
            break
    return (e.KeyAlike if alike else e.KeyReserved)(call=call, key=key)


async def settle(store: Store, caller: Caller, command: SettleKey) -> e.KeySettled:
    mine, folded = Holder(caller.run_id, command.call), (command.spellings or _NONE).folded
    names = filter(None, (folded, command.key))
    await asyncio.gather(*(store.business_keys.settle(name, mine, command.done) for name in names))
    return e.KeySettled(call=command.call, key=command.key, done=command.done)


async def free(store: Store, caller: Caller, command: FreeKeys) -> e.Event:
    keys = store.business_keys
    await asyncio.gather(*(keys.free(key, Holder(caller.run_id, n)) for n, key in command.keys))
    return command.then


async def _rival(
    store: Store, key: str, mine: Holder, wait: bool, take: bool
) -> tuple[Holder, bool] | None:
    """Another call that has the key, and whether it is done. With `wait`, only one that is."""
    pause, read, told = 0.01, Counter[Holder](), False
    while True:
        found = await store.business_keys.reserve(key, mine if take else None)
        if not found or found[0] == mine:
            return None
        holder, done = found
        if done:
            return found
        news = await _events(store, holder, read[holder])
        read[holder] += len(news)
        if any(_gave_up(event, holder) for event in news):
            # Its run has let go of its keys, so a runner that had lost its lease made this
            # reservation afterwards, and no write can come of it.
            await store.business_keys.settle(key, holder, done=False)
        elif not wait:
            return found
        else:
            await asyncio.sleep(pause := min(0.5, pause * 2))
            if pause == 0.5 and not (told or await store.queue.is_leased(holder.run_id)):
                told = True
                _log.warning(_HELD, mine.run_id, holder.run_id)


def _gave_up(event: e.Event, holder: Holder) -> bool:
    """A call that has made its write marks its `once_per` keys as done before it says so.

    So one that is still only reserved was taken afterwards, as it can be once an undo has freed it.
    """
    return isinstance(event, e.KeySettled) and event.call == holder.call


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
