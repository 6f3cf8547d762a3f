"""Screen: the project's deny rules see each message before any model does."""

from callsheet.base.values import JsonObject, keys_in
from callsheet.contracts.rules import is_false
from callsheet.engine.state import State
from callsheet.roles.settings import Screen

DENIED = "denied"


def denying_rule(screen: Screen, text: str, user: str | None, given: JsonObject) -> str | None:
    scope = {"text": text, "user": user, "input": given}
    return next((rule for rule in screen.deny if not is_false(rule, scope)), None)


def screened_text(state: State, number: int) -> str:
    """One of the user's messages. A model also reads the keys that they have put in the input."""
    if number:
        return state.said[number]
    crews = [state.definition, *state.definition.destinations.values()]
    declared = set(keys_in([crew.inputs for crew in crews]))
    made_up = (key for key in keys_in(state.accepted.input) if key not in declared)
    return "\n".join([state.said[0], *dict.fromkeys(made_up)])
