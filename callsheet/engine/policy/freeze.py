"""Freeze: what a run's event says about its crew. The store counts, raises alerts and freezes."""

from typing import Literal, NamedTuple

from callsheet.contracts import events as e
from callsheet.engine.policy.screen import DENIED
from callsheet.engine.state import State

_SECURITY = (DENIED, "out_of_scope", "outside_root")


class FreezeSignal(NamedTuple):
    """A "sound" ending breaks a row of "fallbacks" or of "failures"."""

    crew: str
    reason: Literal["sound", "failures", "fallbacks", "security"]
    freezes: bool


def freeze_signal(state: State, event: e.Event) -> FreezeSignal | None:
    name, freeze_on = state.definition.name, state.definition.crew.freeze_on
    match event:
        case e.RunEnded(status="completed"):
            return FreezeSignal(name, "sound", False)
        case e.RunEnded(status="degraded") if state.fallbacks:
            return FreezeSignal(name, "fallbacks", "fallbacks" in freeze_on)
        # A user who is refused again and again says nothing of the crew's health.
        case e.RunEnded(status="failed", reason=why) if not (why and why.code in _SECURITY):
            return FreezeSignal(name, "failures", "failures" in freeze_on)
        case e.StopRequested(reason=why) | e.CallRefused(problem=why) if why.code in _SECURITY:
            return FreezeSignal(name, "security", "security" in freeze_on)
        case e.ToolFailed(problem=why, refusal=False) if why.code in _SECURITY:
            return FreezeSignal(name, "security", "security" in freeze_on)
    return None
