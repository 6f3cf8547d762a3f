"""One step's request: with personal data hidden, and cut if the window has no room for it."""

from callsheet.contracts.events import ContextCut
from callsheet.contracts.messages import Plan
from callsheet.contracts.personal import Disguise
from callsheet.contracts.values import JsonObject
from callsheet.models import wire
from callsheet.models.window import cut_to_fit, room_in
from callsheet.roles.definition import Definition
from callsheet.roles.settings import ModelSpec
from callsheet.roles.terms import terms_of

_OURS = {"caller", "definition", "task", "assignment", "model", "tokens_left"}


class Prompt:
    def __init__(self, definition: Definition, plan: Plan, model: ModelSpec) -> None:
        self._definition, self._plan, self._model = definition, plan, model
        self.terms = terms_of(definition, plan.assignment, plan.caller.user)
        private = definition.crew.personal_data
        self.disguise = Disguise(private, plan.caller.run_id) if private else None

    def body(self, window: int | None, plan: Plan | None = None) -> JsonObject:
        plan = plan or self._plan
        if (
            self.disguise
        ):  # Before anything is rendered, as an escape can hide where a value begins.
            plan = Plan.model_validate(
                dict(plan) | self.disguise.hide(plan.model_dump(exclude=_OURS))
            )
        return wire.request(self._definition, self.terms, plan, self._model, window)

    def cut_for(self, body: JsonObject, window: int) -> ContextCut | None:
        """None if it fits. Raises ModelError if no cut is enough."""
        if wire.prompt_size(body) <= (room := room_in(window, self._model.max_tokens)):
            return None
        return cut_to_fit(
            self._plan, window, room, lambda p: wire.prompt_size(self.body(window, p))
        )
