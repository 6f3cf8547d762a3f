"""Business keys: a call's `once_per` key, its lock and its place in a daily total."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from callsheet.base.errors import NotFound, Problem
from callsheet.base.values import JsonObject, dumps, shorten
from callsheet.contracts import events as e
from callsheet.contracts.messages import Caller
from callsheet.contracts.payments import Paid
from callsheet.contracts.runs import Waiting
from callsheet.engine.codes import ALREADY_DONE, OUTCOME_UNKNOWN
from callsheet.engine.commands import CheckKey, FreeKeys, ReserveKey, SettleKey
from callsheet.engine.nodes.tool import Call, Key
from callsheet.engine.policy.writes import daily_totals, once
from callsheet.engine.policy.writes.similarity import respelt
from callsheet.engine.state import State
from callsheet.store.store import Store
from callsheet.store.tools.business_keys import Holder

UNATTENDED_SECONDS = 5


class _Unattended(Exception):
    """With the id of a run that holds a key, and that no runner has."""


class _WaitsForPerson(Exception):
    """With the id of a run that holds a lock, and may do so for days."""


class _SameInDoubt(Exception):
    """The call that holds a lock may have made the very write that waits for it."""


@dataclass
class _Keys:
    """All that one key of a call stands for.

    Those that are `exact`, or `folded` for any letter case, are reserved, in their order. Those
    that are the `same` or `alike` in another spelling are only looked at.
    """

    exact: list[str] = field(default_factory=list)
    folded: list[str] = field(default_factory=list)
    same: list[str] = field(default_factory=list)
    alike: list[str] = field(default_factory=list)

    def add(self, key: str, spellings: e.Spellings | None, take: bool = True) -> None:
        exact, folded = (self.exact, self.folded) if take else (self.same, self.alike)
        if key not in exact:
            exact.append(key)
        if spellings:
            if spellings.folded and spellings.folded not in folded:
                folded.append(spellings.folded)
            self.same += spellings.same
            self.alike += spellings.alike


async def _keys_of(
    store: Store,
    state: State,
    number: int,
    key: str,
    spellings: e.Spellings | None = None,
    args: JsonObject | None = None,
) -> _Keys:
    """The journal has the key, and its `spellings` under the names that the run's own version of
    the tool declares. Only the store knows the names that it has had in other versions.

    `args` are for a call that is only proposed, whose own are not yet normalised.
    """
    call, tenant, keys = state.call(number), state.caller.tenant, _Keys()
    args = call.args if args is None else args
    specs = state.specs_of(call.spec)[::-1] if call.spec else []
    renames = await store.keyed_tools.renames(state.definition.digest, *(x.guards for x in specs))
    if spec := next((x for x in specs if once.lock_of(tenant, x, args) == key), None):
        locks = (once.lock_of(tenant, spec, args, names) for names in renames.locks(spec))
        return _Keys(sorted(set(filter(None, locks))))
    keyed = [each for each in specs if each.once_per]
    # Format 1 spelt keys otherwise, and they are the oldest spec's.
    own = [each for each in keyed if once.key_of(tenant, each, args) == key] or keyed[-1:]
    if not any(each.name == key and each.kind == "lock" for each in call.permit.keys):
        for spec in own[:1]:
            for naming in renames.namings(spec.name, spec.once_per, spec.renamed_from == []):
                keys.add(*once.named(tenant, spec, args, [naming]))
            for naming in renames.guessed(spec):
                keys.add(*once.named(tenant, spec, args, [naming]), take=False)
    keys.add(key, spellings)
    return keys


async def check(store: Store, state: State, command: CheckKey) -> e.Event:
    """Refuse a call whose `once_per` key a write has used. It neither reserves nor waits."""
    call, tenant, args = state.call(command.call), state.caller.tenant, command.args
    assert call.spec
    spec = next(each for each in state.specs_of(call.spec)[::-1] if each.once_per)
    key, spellings = once.key_of(tenant, spec, args), once.spellings(tenant, spec, args)
    keys = await _keys_of(store, state, call.id, key, spellings, args) if key else _Keys()
    looks = (store.business_keys.reserve(name, None) for name in (*keys.exact, *keys.same))
    for holder, done in filter(None, await asyncio.gather(*looks)):
        if done:
            return await _already_done(store, state.caller, call.id, holder)
    return e.KeyUnused(call=call.id)


async def _already_done(store: Store, caller: Caller, call: int, holder: Holder) -> e.CallRefused:
    message = f"This has already been done{await _earlier_result(store, caller, holder)}."
    return e.CallRefused(call=call, problem=Problem(code=ALREADY_DONE, message=message))


async def reserve(store: Store, state: State, command: ReserveKey, patient: bool) -> e.Event:
    """Unless it is `patient`, it does not wait long for a run that nobody is working on."""
    call, kind = state.call(command.call), _key(state, command).kind
    if kind == "total":
        paid = await _add_payment(store, state, command)
        return e.KeyReserved(call=command.call, key=command.key, paid=paid)
    try:
        return await _reserve(store, state, command, patient)
    except (_Unattended, _WaitsForPerson) as holder:
        # A held call would run later, whatever the user has said since.
        if isinstance(holder, _WaitsForPerson) and state.accepted.conversation:
            message = "This was not run, since another change to the same record awaits a person."
            return call.refuse("key_busy", message, "Say so, and that they can ask again later.")
        what = "a write to the same record" if kind == "lock" else "the same write"
        message = (
            f"{call.tool} has to wait for run {holder}, which began {what} and has crashed or "
            f"waits for a decision. Go on with that run first, as by `callsheet resume {holder}`, "
            "and then retry this one."
        )
        return e.CallHeld(call=call.id, problem=Problem(code="key_busy", message=message))
    except _SameInDoubt:
        message = "Another request may have done this, and staff are checking. It is not run again."
        return call.refuse(OUTCOME_UNKNOWN, message)


def _key(state: State, command: ReserveKey | SettleKey) -> Key:
    return next(each for each in state.call(command.call).permit.keys if each.name == command.key)


async def _add_payment(store: Store, state: State, command: ReserveKey | SettleKey) -> Paid | None:
    call = state.call(command.call)
    assert call.spec
    own = daily_totals.payment(state.specs_of(call.spec), call.args, call.is_rejected)
    others = await store.payments.add(command.key, Holder(state.caller.run_id, call.id), own)
    return daily_totals.beside(own, others)


async def _reserve(store: Store, state: State, command: ReserveKey, patient: bool) -> e.Event:
    caller, call, key = state.caller, command.call, command.key
    if spec := state.call(call).spec:
        await store.keyed_tools.note_use(state.specs_of(spec))
    mine, own = Holder(caller.run_id, call), _key(state, command)
    keys = await _keys_of(store, state, call, key, command.spellings)
    used = await store.business_keys.used(list({*keys.same, *keys.alike} - {*keys.exact}))
    same = partial(_would_repeat, state, state.call(call))
    rival_for = partial(
        _rival, store, mine=mine, wait=command.wait, patient=patient, same=same, kind=own.kind
    )
    alike = False
    for name in (*(each for each in keys.same if each in used), *keys.exact):
        if rival := await rival_for(name, take=name in keys.exact):
            holder, done = rival
            if not done:
                return e.KeyBusy(call=call, key=key, detail=f"Run {holder.run_id} holds it.")
            for taken in keys.exact[: keys.exact.index(name)] if name in keys.exact else ():
                await store.business_keys.settle(taken, mine, done=False)  # A refusal settles none.
            return await _already_done(store, caller, call, holder)
    for name in (*keys.folded, *(each for each in keys.alike if each in used)):
        if rival := await rival_for(name, take=name in keys.folded):
            if not rival[1]:
                return e.KeyBusy(call=call, key=key, detail=f"Run {rival[0].run_id} holds it.")
            alike = True
            break
    if alike:
        return e.KeyAlike(call=call, key=key)
    since = state.clock.began
    unused = own.implicit and await store.payments.is_unused(key, caller.run_id, since)
    return e.KeyReserved(call=call, key=key, unused=unused)


def _would_repeat(state: State, call: Call, theirs: Waiting) -> bool:
    """Whether a model's write is the same as another run's. `once_per` has its own answer."""
    spec, by_model = call.spec, state.tasks[call.task].body.agent
    if not (spec and by_model and call.writes) or spec.repeatable or spec.once_per:
        return False
    mine, other = call.subject(spec), spec.profile.subject(theirs.args or {})
    same = (call.tool, mine.amounts) == (theirs.tool, other.amounts)
    return same and respelt(mine.target, other.target) is not None


async def settle(store: Store, state: State, command: SettleKey) -> e.KeySettled:
    call, key = state.call(command.call), _key(state, command)
    mine = Holder(state.caller.run_id, call.id)
    if key.implicit and call.phase != "refused":
        await store.payments.note_payer(command.key, mine.run_id)
    if key.kind != "total":
        keys = await _keys_of(store, state, command.call, command.key, command.spellings)
        names = (*keys.folded, *keys.exact)
        await asyncio.gather(*(store.business_keys.settle(x, mine, command.done) for x in names))
    elif command.done or call.is_rejected:
        await _add_payment(store, state, command)  # It may have waited, so its day begins now.
    else:
        await store.payments.remove(command.key, mine)
    return e.KeySettled(call=command.call, key=command.key, done=command.done)


async def free(store: Store, state: State, command: FreeKeys) -> e.Event:
    held: set[tuple[str, Holder]] = set()
    for call, key in command.keys:
        if key in state.call(call).permit.totals:
            await store.payments.remove(key, Holder(state.caller.run_id, call))
            continue
        keys = await _keys_of(store, state, call, key)
        held |= {(name, Holder(state.caller.run_id, call)) for name in (*keys.exact, *keys.folded)}
    await asyncio.gather(*(store.business_keys.free(*each) for each in held))
    return command.then


async def _rival(
    store: Store,
    key: str,
    mine: Holder,
    wait: bool,
    take: bool,
    patient: bool,
    same: Callable[[Waiting], bool],
    kind: str,
) -> tuple[Holder, bool] | None:
    """Another call that has the key, and whether it is done. With `wait`, only one that is."""
    pause, read, attended_at = 0.01, Counter[Holder](), time.monotonic()
    calls = defaultdict[Holder, list[e.Event]](list)
    while True:
        found = await store.business_keys.reserve(key, mine if take else None)
        if not found or found[0] == mine:
            return None
        holder, done = found
        if done:
            return found
        news = await _events(store, holder, read[holder])
        read[holder] += len(news)
        theirs = calls[holder]
        theirs += (event for event in news if _is_about(event, holder.call))
        if any(isinstance(event, e.KeySettled) for event in theirs):
            # Its run has let go of its keys, so a runner that had lost its lease made this
            # reservation afterwards, and no write can come of it. One that has made its write
            # marks its `once_per` keys as done first, and only an undo frees those.
            await store.business_keys.settle(key, holder, done=False)
        elif (doubt := _open_doubt(theirs)) and same(doubt):
            raise _SameInDoubt
        elif not wait:
            return found
        else:
            await asyncio.sleep(pause := min(0.5, pause * 2))
            asks = kind == "lock" and (doubt or any(type(x) is e.WaitOpened for x in theirs[-1:]))
            if not asks and (patient or await store.queue.is_leased(holder.run_id)):
                attended_at = time.monotonic()
            elif time.monotonic() - attended_at > UNATTENDED_SECONDS:
                raise (_WaitsForPerson if asks else _Unattended)(holder.run_id)


def _is_about(event: e.Event, call: int) -> bool:
    if isinstance(event, e.WaitOpened):
        return event.owner == call
    return isinstance(event, e.CallEvent) and event.call == call


def _open_doubt(events: list[e.Event]) -> Waiting | None:
    """Of the call whose events these are."""
    for event in reversed(events):
        if isinstance(event, e.WaitOpened) and event.waiting.kind == "in_doubt":
            return event.waiting
        if isinstance(event, e.ToolReturned | e.ToolFailed | e.WriteUnknown):
            break
    return None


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
