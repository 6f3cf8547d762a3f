"""The planner plays a role for one step: it asks the model and reads the reply as a proposal."""

import asyncio
import logging
import random
from collections.abc import Mapping

from callsheet.actors.drafts import Drafts
from callsheet.actors.transcripts import Transcript, Transcripts
from callsheet.base.heavy import off_loop, size_of
from callsheet.base.personal import Pseudonymizer
from callsheet.base.tracing import model_span
from callsheet.base.values import JsonObject
from callsheet.contracts import events as e
from callsheet.contracts.messages import Draft, Forgotten, Plan, ReadDraft, WaitForModel
from callsheet.contracts.scheduling import GONE, Capacity, ListReplicas, Replicas
from callsheet.models import formats, thoughts
from callsheet.models.client import (
    BAD_CALL,
    HostedClient,
    ModelClient,
    ModelError,
    ReplicatedClient,
    StreamingClient,
)
from callsheet.models.prompts import grammars, wire
from callsheet.models.prompts.attachments import Attachments, DocumentCache, has_files
from callsheet.models.prompts.prompt import Prompt
from callsheet.models.prompts.window import OVERFLOW, overflowed, room_in
from callsheet.models.replies.proposals import Proposal, billed, proposal, unless_failed
from callsheet.roles.agents import agent_of
from callsheet.roles.settings import ModelSpec
from callsheet.roles.successors import Successors
from callsheet.store.store import Store

LOAD_SECONDS = 30 * 60
_FORGOTTEN = Forgotten(type="forgotten")
_LEARNT = (
    "The window of the model '%s' is taken to be %d tokens for the tenant %r. If that is wrong, "
    "set the model's `window`. %s"
)
_INFERRED = (
    "That window was inferred from its server's answers. If wrong, set the model's `window`."
)
_log = logging.getLogger(__name__)


class Planner:
    def __init__(
        self,
        store: Store,
        models: Mapping[str, ModelSpec],
        clients: Mapping[str, ModelClient],
        backoff: float = 0.5,
        successors: Successors | None = None,
    ) -> None:
        self._successors = successors or Successors()
        self._store, self._models, self._clients, self._backoff = store, models, clients, backoff
        self._replicated = {n: c for n, c in clients.items() if isinstance(c, ReplicatedClient)}
        self._windows: dict[tuple[str, str], int] = {}  # By model and tenant.
        self._traits: dict[str, formats.Traits] = {}
        self._transcripts, self._drafts = Transcripts(), Drafts()
        self._documents = DocumentCache()

    async def handle(
        self, request: Plan | ReadDraft | WaitForModel | ListReplicas
    ) -> e.Event | Forgotten | Draft | Replicas:
        if isinstance(request, ListReplicas):
            client = self._replicated.get(request.model)
            found = await client.replicas(request.wanted) if client else [Capacity()]
            return Replicas(type="replicas", replicas=found)
        if isinstance(request, ReadDraft):
            return await self._drafts.read(request)
        if request.model in self._clients:
            return await self._ask(request)
        # The run began with a model that has since been renamed or removed, and knows no other.
        definition = await self._store.catalog.definition(request.definition)
        role = agent_of(definition, request.assignment, None).name
        successor = self._successors.playing(definition.name, role) or request.model
        changes = {"model": successor} | ({"replica": ""} if isinstance(request, Plan) else {})
        reply = await self._ask(request.model_copy(update=changes))
        named = "model" in type(reply).model_fields
        return reply.model_copy(update={"model": request.model}) if named else reply

    async def _ask(self, request: Plan | WaitForModel) -> e.Event | Forgotten:
        reply = await self._answer(request, discarded := list[e.Billed]())
        if discarded and isinstance(reply, e.Planned):
            return reply.model_copy(update={"discarded": discarded})
        return reply

    async def _answer(
        self, request: Plan | WaitForModel, discarded: list[e.Billed]
    ) -> e.Event | Forgotten:
        try:
            if request.model not in self._clients:
                raise ModelError("model_error", "The project no longer has it.")
            if isinstance(request, WaitForModel):
                return await self._await_model(request)
            if not await self._clients[request.model].ready():
                return e.ModelLoading(task=request.task, model=request.model)
            return await self._plan(request, discarded)
        except ModelError as error:
            attempt = request.attempt if isinstance(request, Plan) else 0
            backoff = min(30, self._backoff * 2**attempt) * random.uniform(0.5, 1)
            problem, spec = error.problem, self._models.get(request.model)
            if problem.code == OVERFLOW and spec and not spec.window:
                problem = problem.model_copy(update={"message": f"{problem.message} {_INFERRED}"})
            return e.ModelFailed(
                task=request.task,
                model=request.model,
                real_name=spec.real_name if spec else None,
                problem=problem,
                retry_in=None if error.retry_after is None else error.retry_after + backoff,
                detail=error.detail,
                prompt=error.prompt,
            )

    async def _await_model(self, request: WaitForModel) -> e.ModelLoaded:
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                while not await self._clients[request.model].ready():  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise ModelError(GONE, "It has not loaded in 30 minutes.") from None
        return e.ModelLoaded(task=request.task, model=request.model)

    async def _plan(self, plan: Plan, discarded: list[e.Billed]) -> e.Event | Forgotten:
        """Ask until the prompt fits the model's window, or say how it has to be cut."""
        earlier = self._transcripts.recall(plan.kept) if plan.kept else Transcript([])
        if earlier is None:
            return _FORGOTTEN
        model, prompt = self._models[plan.model], await self._prompt_for(plan, earlier)
        learnt = self._windows.get((plan.model, plan.caller.tenant))
        window = plan.cut.window if plan.cut else model.window or learnt
        if plan.thread and (cut := await off_loop(0, prompt.thread_cut, window)):
            return cut
        files: Attachments | None = None
        size = size_of(plan)
        while True:
            if has_files(body := await off_loop(size, prompt.body, window)):
                read, run_id = self._store.files.get, plan.caller.run_id
                files = files or Attachments(
                    read, self._documents, run_id, model, prompt.pseudonymizer
                )
                if window:
                    prompt.reserved = await files.reserved(body, room_in(window, model.max_tokens))
            if window and not prompt.fits(body, window):
                if earlier.messages:  # A cut is worked out from all of the turns.
                    return _FORGOTTEN
                return await off_loop(size, prompt.cut_for, window)
            if plan.kept:
                turns = Transcript(prompt.turns_in(body, window), prompt.pseudonymizer)
                self._transcripts.keep(plan.kept.name, turns)
            sent = wire.alternating(body)
            if files:
                room = window and room_in(window, model.max_tokens) - wire.prompt_size(body)
                sent = await files.attached(sent, room)
            terms = files.terms if files else None
            try:
                completion = await self._complete(plan, model, sent, prompt)
                event = proposal(
                    prompt, plan, model, completion, prompt.record(window, terms), body
                )
            except ModelError as error:
                error.prompt = prompt.record(window, terms)
                if error.usage:
                    cost = billed(plan, model, {"usage": error.usage}, error.usage, body, "")
                    discarded.append(e.Billed(**cost))
                if overflowed(error) is not None:
                    tried = wire.prompt_size(body) + (files.tokens if files else 0)
                    window = self._smaller_window(plan, error, window, tried + model.max_tokens)
                elif not (files and files.refused(error)):
                    raise
            else:
                return _with_real_values(event, prompt.pseudonymizer)

    async def _prompt_for(self, plan: Plan, earlier: Transcript) -> Prompt:
        definition = await self._store.catalog.definition(plan.definition)
        traits = self._traits.get(plan.model) or await self._learn_traits(plan.model)
        thread, wanted = None, plan.thread
        if wanted and wanted.span.until:
            thread = await self._store.conversations.thread(wanted.key, wanted.span.until)
            thread.seen_with(wanted.access)  # It is shared, so it is indexed on the loop.
        model = self._models[plan.model]
        return Prompt(definition, plan, model, *earlier, traits=traits, thread=thread)

    def _smaller_window(self, plan: Plan, error: ModelError, window: int | None, tried: int) -> int:
        """A model's window is learnt from its server's first refusal, unless it is declared.

        What a server says depends on what it was sent, so it counts for that tenant alone.
        """
        named, tenant = overflowed(error), plan.caller.tenant
        if not named or (window and named >= window):
            return (window or tried) * 3 // 4  # Its tokenizer spends more than was estimated.
        self._windows[plan.model, tenant] = named
        how = "Its server has cut a prompt." if error.usage else "Its server says so."
        _log.warning(_LEARNT, plan.model, named, tenant, how)
        return named

    async def _learn_traits(self, name: str) -> formats.Traits:
        client, model = self._clients[name], self._models[name]
        facts = await client.traits() if model.hosted and isinstance(client, HostedClient) else None
        self._traits[name] = formats.traits_of(facts, model) if facts else formats.PLAIN
        return self._traits[name]

    async def _complete(
        self, plan: Plan, model: ModelSpec, body: JsonObject, prompt: Prompt
    ) -> JsonObject:
        parent = plan.caller.traceparent(model_span(plan.task, plan.step, plan.attempt))
        prompt.sent = body
        try:
            async with asyncio.timeout(model.timeout):
                client = self._clients[plan.model]
                if plan.replica and plan.model in self._replicated:
                    client = self._replicated[plan.model].at(plan.replica)
                if plan.draft and isinstance(client, StreamingClient):
                    stream = client.stream(body, plan.caller.run_id, parent)
                    return unless_failed(await self._drafts.write(plan, model, stream, prompt))
                return unless_failed(await client.complete(body, plan.caller.run_id, parent))
        except TimeoutError:
            raise ModelError("timeout", f"It did not reply in {model.timeout:g} s.", 0) from None
        except ModelError as error:
            if error.problem.code == BAD_CALL:
                choice = {"message": {}, "finish_reason": "malformed"}
                return {"choices": [choice], "reason": error.problem.message}
            free = {key: value for key, value in body.items() if key not in grammars.CONSTRAINTS}
            if thoughts.refused(error) and thoughts.has_thoughts(body):
                free = thoughts.without_thoughts(body)
                _log.warning("A step of '%s' lacks its reasoning: %s", plan.task, error.detail)
            elif grammars.refused(error) and len(free) < len(body):
                _log.warning("A step of '%s' is not narrowed: %s", plan.task, error.detail)
            else:
                raise
        return await self._complete(plan, model, free, prompt)  # Its reply is checked like any.

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()


def _with_real_values(event: Proposal, pseudonymizer: Pseudonymizer | None) -> Proposal:
    """A thought keeps its placeholders, since it goes back to the model as it came."""
    if not pseudonymizer:
        return event
    restored = pseudonymizer.restore(event.model_dump(exclude={"thought"}))
    return event.model_validate(restored | {"thought": event.thought})
