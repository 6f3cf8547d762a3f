"""A run makes one write at a time. One that waits for a person lets those about other things by."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from callsheet.base.values import JsonObject
from callsheet.engine.policy.calls.arguments import arguments
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call


def _target(state: State, call: Call, args: JsonObject) -> Hashable:
    """A model may make up all ids but the first. A step's all tell records apart."""
    assert call.spec
    profile, by_model = call.spec.profile, state.tasks[call.task].body.agent
    others = [] if by_model else list(profile.record(args).values())[1:]
    return call.tool, profile.subject(args).first_id, *map(tuple, others)


def must_wait(state: State, call: Call) -> bool:
    """For a proposed call. It is judged only once the ledger has all that bears on it."""
    writes = state.writes
    if not (call.exclusive and call.spec) or writes.under_way is call:
        return False
    if writes.under_way or not writes.aside:
        return bool(writes.under_way)
    args = arguments(call.spec, call.args, state.accepted.scopes)
    return isinstance(args, dict) and _target(state, call, args) in writes.aside


def stand_aside(state: State, call: Call) -> None:
    """Let other writes pass a call that waits, unless it holds a key that they might need."""
    holds = any(key.state != "wanted" and key.kind != "total" for key in call.permit.keys)
    idle = call.phase == "allowed" and not holds
    if idle and call.spec and state.writes.under_way is call:
        state.writes.aside[_target(state, call, call.args)], state.writes.under_way = call, None


def is_aside(state: State, call: Call) -> bool:
    aside = state.writes.aside
    return bool(aside and call.spec and call.phase == "allowed" and call.exclusive) and (
        state.writes.under_way is not call
    )


def step_in(state: State, call: Call, goes_on: bool) -> None:
    if call.spec:
        state.writes.aside.pop(_target(state, call, call.args), None)
    if goes_on:
        state.writes.under_way = call
