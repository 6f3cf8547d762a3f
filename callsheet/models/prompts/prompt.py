"""One step's request: with personal data hidden, and cut if the window has no room for it."""

import contextlib
import hashlib
from collections.abc import Sequence

from pydantic_core import to_json

from callsheet.base.binary import is_description
from callsheet.base.personal import Pseudonymizer
from callsheet.base.values import Json, JsonObject
from callsheet.contracts.chat.threads import Thread
from callsheet.contracts.events import ContextCut, FileSupport, SentPrompt, ThreadCut
from callsheet.contracts.messages import Plan, Reasoned
from callsheet.models.client import ModelError
from callsheet.models.formats import PLAIN, Traits
from callsheet.models.prompts import wire
from callsheet.models.prompts.earlier_turns import EarlierTurns
from callsheet.models.prompts.window import cut_to_fit, first_cut, room_in
from callsheet.models.thoughts import THOUGHT
from callsheet.roles.agents import agent_of
from callsheet.roles.definition import Definition
from callsheet.roles.settings import ModelSpec
from callsheet.roles.tool_choice import FOUND_AT_ONCE, offered

_OURS = {"caller", "definition", "task", "assignment", "model", "events", "tokens_left", "thread"}
_THOUGHT_KEY = f'"{THOUGHT}":'.encode()
_THREAD_SHARE = 4  # Earlier turns keep a quarter of the room, if a cut of the task's own will do.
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


def _keep_files(told: Json, hidden: Json) -> None:
    """A digest or a size may look like a phone number too."""
    if is_description(told):
        hidden.update(sha256=told["sha256"], bytes=told["bytes"])
    elif isinstance(told, list):
        for pair in zip(told, hidden, strict=True):
            _keep_files(*pair)
    elif isinstance(told, dict):
        for pair in zip(told.values(), hidden.values(), strict=False):
            _keep_files(*pair)


class Prompt:
    def __init__(
        self,
        definition: Definition,
        plan: Plan,
        model: ModelSpec,
        earlier: Sequence[JsonObject] = (),
        pseudonymizer: Pseudonymizer | None = None,
        traits: Traits = PLAIN,
        thread: Thread | None = None,
    ) -> None:
        """`earlier` holds the messages of the turns that the plan leaves out, as hidden before."""
        self._definition, self._plan, self._model, self._earlier = definition, plan, model, earlier
        self.agent = agent_of(definition, plan.assignment, plan.caller.user)
        self.pseudonymizer, self.traits = pseudonymizer, traits
        if not pseudonymizer and (private := definition.crew.personal_data):
            salt = (plan.thread and plan.thread.span.salt) or plan.caller.run_id
            self.pseudonymizer = Pseudonymizer(private, salt)
        self.reserved = 0  # Tokens, for files that the request will gain.
        self.sent: JsonObject = {}  # The request that was last sent.
        self._thread, self._before = thread, dict[int | None, EarlierTurns]()

    def _earlier_turns(self, window: int | None) -> EarlierTurns | None:
        plan, thread = self._plan, self._thread
        if not (thread and thread.segments and plan.thread):
            return None

        def wording(turn: Plan, hiding: Pseudonymizer | None) -> list[JsonObject]:
            body = Prompt(self._definition, turn, self._model, (), hiding, self.traits).body(window)
            return list(body["messages"][1:])

        if window not in self._before:
            basis = self._model.hosted, self._model.identity, window, self.traits.tools
            found = EarlierTurns(thread, plan, plan.thread, wording, repr(basis))
            self._before[window] = found
            if self.pseudonymizer and found.pseudonymizer:
                self.pseudonymizer.learn(found.pseudonymizer)
        return self._before[window]

    def turns_in(self, body: JsonObject, window: int | None) -> list[JsonObject]:
        """The messages of the task's own turns."""
        before = self._earlier_turns(window)
        return list(body["messages"][wire.OPENING + (len(before.messages) if before else 0) :])

    def thread_cut(self, window: int | None, limit: int | None = None) -> ThreadCut | None:
        """If the earlier turns take more tokens than `limit`, or else than the budget allows."""
        if not ((before := self._earlier_turns(window)) and self._plan.thread):
            return None
        limit = self._plan.thread.tokens if limit is None else limit
        if not (cut := before.cut_to(limit)):
            return None
        return ThreadCut(task=self._plan.task, cut=cut, tokens=before.tokens, limit=limit)

    def body(self, window: int | None, plan: Plan | None = None) -> JsonObject:
        plan = plan or self._plan
        if plan.cut and plan.cut.max_tools:  # Earlier finds can still be called.
            plan = plan.model_copy(update={"found": plan.found[-FOUND_AT_ONCE:]})
        if self.pseudonymizer:  # Before rendering, as an escape can hide where a value begins.
            told = plan.model_dump(exclude=_OURS)
            for turn in told["turns"]:
                turn.pop("thought", None)  # It has only placeholders, and is signed.
            hide = self.pseudonymizer.hide  # Part by part, so that the next step finds its scans.
            hidden = {k: list(map(hide, v)) if k == "turns" else hide(v) for k, v in told.items()}
            for turn, real in zip(hidden["turns"], plan.turns, strict=True):
                turn |= {"thought": real.thought} if isinstance(real, Reasoned) else {}
            _keep_files(told, hidden)
            _keep_limits(told["offer"], hidden["offer"])
            plan = Plan.model_validate(dict(plan) | hidden)
        thread = before.messages if (before := self._earlier_turns(window)) else []
        return wire.request(
            self._definition,
            self.agent,
            plan,
            self._model,
            window,
            self._earlier,
            self.traits,
            thread,
        )

    def record(self, window: int | None, files: FileSupport | None) -> SentPrompt:
        """Enough to build what was sent again, whatever becomes of the project's models."""
        model, messages = self._model, wire.encode_messages(self.sent["messages"])
        text = b"[%b,%b]" % (messages, to_json(self.sent.get("tools")))
        found = SentPrompt(events=self._plan.events, digest=hashlib.sha256(text).hexdigest()[:16])
        if model.hosted:
            found["hosted"] = True
        if self.traits.tools:
            found["tool_format"] = self.traits.tools.name
        if model.provider:
            found["provider"] = model.provider
        if model.name and _THOUGHT_KEY in text:
            found["name"] = model.name
        if window:
            found["window"] = window
        if files:
            found["files"] = files
        return found

    def room(self, window: int) -> int:
        return room_in(window, self._model.max_tokens) - self.reserved

    def fits(self, body: JsonObject, window: int) -> bool:
        return wire.prompt_size(body) <= self.room(window)

    def cut_for(self, window: int) -> ContextCut | ThreadCut:
        """Earlier turns go first, and the last one last. Raises ModelError if no cut will do."""
        if before := self._earlier_turns(window):
            room = self.room(window)
            left = room - wire.prompt_size(self.body(window)) + before.tokens
            if cut := self.thread_cut(window, max(left, room // _THREAD_SHARE)):
                return cut
        try:
            return self._own_cut(window)
        except ModelError:
            if cut := self.thread_cut(window, 0):
                return cut
            raise

    def _own_cut(self, window: int) -> ContextCut:
        """Tools are held back if they take most of the room, or if nothing else will do."""
        plan, room = self._plan, self.room(window)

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
