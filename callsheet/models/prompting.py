"""One step's request: with personal data hidden, and cut if the window has no room for it."""

import contextlib
from collections.abc import Sequence

from callsheet.base.personal import Pseudonymizer
from callsheet.base.values import Json, JsonObject
from callsheet.contracts.events import ContextCut
from callsheet.contracts.messages import Plan
from callsheet.models import wire
from callsheet.models.client import ModelError
from callsheet.models.formats import PLAIN, Traits
from callsheet.models.window import cut_to_fit, first_cut, room_in
from callsheet.roles.agents import agent_of
from callsheet.roles.definition import Definition
from callsheet.roles.settings import ModelSpec
from callsheet.roles.tool_choice import FOUND_AT_ONCE, offered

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
        pseudonymizer: Pseudonymizer | None = None,
        traits: Traits = PLAIN,
    ) -> None:
        """`earlier` holds the messages of the turns that the plan leaves out, as hidden before."""
        self._definition, self._plan, self._model, self._earlier = definition, plan, model, earlier
        self.agent = agent_of(definition, plan.assignment, plan.caller.user)
        self.pseudonymizer, self.traits = pseudonymizer, traits
        if not pseudonymizer and (private := definition.crew.personal_data):
            self.pseudonymizer = Pseudonymizer(private, plan.caller.run_id)

    def body(self, window: int | None, plan: Plan | None = None) -> JsonObject:
        plan = plan or self._plan
        if plan.cut and plan.cut.max_tools:  # Earlier finds can still be called.
            plan = plan.model_copy(update={"found": plan.found[-FOUND_AT_ONCE:]})
        if self.pseudonymizer:  # Before rendering, as an escape can hide where a value begins.
            told = plan.model_dump(exclude=_OURS)
            hidden = self.pseudonymizer.hide(told)
            _keep_limits(told["offer"], hidden["offer"])
            plan = Plan.model_validate(dict(plan) | hidden)
        return wire.request(
            self._definition, self.agent, plan, self._model, window, self._earlier, self.traits
        )

    def fits(self, body: JsonObject, window: int) -> bool:
        return wire.prompt_size(body) <= room_in(window, self._model.max_tokens)

    def cut_for(self, window: int) -> ContextCut:
        """Raises ModelError if no cut is enough.

        Tools are held back if they take most of the room, or if nothing else will do.
        """
        plan, room = self._plan, room_in(window, self._model.max_tokens)

        def size(plan: Plan) -> int:
            return wire.prompt_size(self.body(window, plan))

        if not self.agent.spare or (plan.cut and plan.cut.max_tools):
            return cut_to_fit(plan, window, room, size)
        whole, bare = size(plan), size(plan.model_copy(update={"tools": []}))
        if whole - bare <= room / 2:
            with contextlib.suppress(ModelError):
                return cut_to_fit(plan, window, room, size)
        each = (whole - bare) / len(self.agent.spare)
        count = max(1, min(int(room / 2 / each) - FOUND_AT_ONCE, offered(self._definition.crew)))
        held = {"max_tools": count, "tokens_after": bare + int(count * each)}
        return first_cut(plan, window, room, whole).model_copy(update=held)
