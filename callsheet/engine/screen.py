"""Screen: the project's deny rules and classifier see each message before any model does."""

from callsheet.base.errors import Problem
from callsheet.base.values import JsonObject, as_text, shorten
from callsheet.contracts import events as e
from callsheet.contracts.rules import is_false
from callsheet.engine.branches import Step
from callsheet.engine.hooks import Returned, call_hook
from callsheet.engine.state import State
from callsheet.roles.settings import Screen

DENIED = "denied"


def denying_rule(screen: Screen, text: str, user: str | None, given: JsonObject) -> str | None:
    scope = {"text": text, "user": user, "input": given}
    return next((rule for rule in screen.deny if not is_false(rule, scope)), None)


def screen(state: State) -> Step | None:
    """None once all that the user has said has passed."""
    setting, number = state.definition.screen, state.screened
    if state.all_screened:
        return None
    text = state.said[number]
    why = denying_rule(setting, text, state.caller.user, state.input)
    if not why and setting.classifier:
        step = call_hook(
            state, state.crew_tasks[0], f"screen:{number}", "screen", setting.classifier, text
        )
        if not isinstance(step, Returned):
            return step
        passed, reason = step.value or (False, None)
        why = None if passed else shorten(as_text(reason or "The classifier refused it."), 1000)
    if not why:
        return e.Screened()
    # Which rule it was would tell its sender how to get past it.
    problem = Problem(code=DENIED, message="The request was refused by the project's screen.")
    return e.StopRequested(reason=problem, detail=why)
