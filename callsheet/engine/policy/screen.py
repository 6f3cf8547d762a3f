"""Screen: the project's deny rules see each message before any model does."""

from callsheet.base.values import JsonObject
from callsheet.contracts.rules import is_false
from callsheet.roles.settings import Screen

DENIED = "denied"


def denying_rule(screen: Screen, text: str, user: str | None, given: JsonObject) -> str | None:
    scope = {"text": text, "user": user, "input": given}
    return next((rule for rule in screen.deny if not is_false(rule, scope)), None)
