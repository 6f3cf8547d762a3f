"""One step's request: with personal data hidden, and cut if the window has no room for it."""

from collections.abc import Sequence

from callsheet.contracts.events import ContextCut
from callsheet.contracts.messages import Plan
from callsheet.contracts.personal import Disguise
from callsheet.contracts.values import Json, JsonObject
from callsheet.models import wire
from callsheet.models.window import cut_to_fit, room_in
from callsheet.roles.definition import Definition
from callsheet.roles.settings import ModelSpec
from callsheet.roles.terms import terms_of

_OURS = {"caller", "definition", "task", "assignment", "model", "tokens_left"}
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def _keep_limits(schema: Json, hidden: Json) -> None:
    """A limit that looks like a phone number must stay a number, or its schema is not valid."""
    if isinstance(schema, list):
        for pair in zip(schema, hidden, strict=True):
            _keep_limits(*pair)
    elif isinstance(schema, dict):
        for key in schema.keys() & hidden.keys():
            if key in _LIMITS and isinstance(schema[key], int):
                hidden[key] = schema[key]
            _keep_limits(schema[key], hidden[key])


class Prompt:
    def __init__(
        self,
        definition: Definition,
        plan: Plan,
        model: ModelSpec,
        earlier: Sequence[JsonObject] = (),
    ) -> None:
        """`earlier` holds the messages of the turns that the plan leaves out."""
        self._definition, self._plan, self._model, self._earlier = definition, plan, model, earlier
        self.terms = terms_of(definition, plan.assignment, plan.caller.user)
        private = definition.crew.personal_data
        self.disguise = Disguise(private, plan.caller.run_id) if private else None

    def body(self, window: int | None, plan: Plan | None = None) -> JsonObject:
        plan = plan or self._plan
        if self.disguise:  # Before rendering, as an escape can hide where a value begins.
            told = plan.model_dump(exclude=_OURS)
            hidden = self.disguise.hide(told)
            _keep_limits(told["offer"], hidden["offer"])
            plan = Plan.model_validate(dict(plan) | hidden)
        return wire.request(self._definition, self.terms, plan, self._model, window, self._earlier)

    def fits(self, body: JsonObject, window: int) -> bool:
        return wire.prompt_size(body) <= room_in(window, self._model.max_tokens)

    def cut_for(self, window: int) -> ContextCut:
        """Raises ModelError if no cut is enough."""
        room = room_in(window, self._model.max_tokens)
        return cut_to_fit(
            self._plan, window, room, lambda p: wire.prompt_size(self.body(window, p))
        )
