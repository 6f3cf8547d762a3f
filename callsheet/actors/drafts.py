"""How a reply's sentences reach the runner while the model is still writing it.

The `Plan` is answered at the reply's end, as always. Beside it the runner asks the same planner
for the draft, each time that it is ready for more. So a busy runner gets several sentences at once.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from callsheet.actors.mailbox import ActorFailed, ActorLost, Pool
from callsheet.base.errors import Problem
from callsheet.base.sentences import MAY_END
from callsheet.base.values import JsonObject, as_text
from callsheet.contracts import events as e
from callsheet.contracts.messages import Draft, Plan, ReadDraft, Request
from callsheet.engine.commands import ReleaseText
from callsheet.engine.policy.conversation import streaming
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.requests import audit_of
from callsheet.engine.state import State
from callsheet.models.client import ModelError
from callsheet.models.formats import reasoning_for
from callsheet.models.prompts.prompt import Prompt
from callsheet.models.replies.chunks import END_OF_THOUGHT, ChunkAssembler, answer_so_far
from callsheet.roles.settings import ModelSpec

# Each check reads the whole answer so far. With pieces this large, they take linear time in all.
_LEAST_SHARE = 32
_THINKERS = re.compile(r"(?i)(?<![a-z])(?:r1|qwq)(?![a-z\d])|think")
_LOST = Problem(code="model_error", message="Its planner was lost during the reply.")


class _Reply:
    def __init__(self) -> None:
        self.draft: Callable[[], str] = str
        self.grown = asyncio.Event()
        self.unread = 0  # Characters. Below 0, the draft is not yet worth reading again.


class Drafts:
    """A planner's end. Whichever of the two requests comes first makes the reply's place."""

    def __init__(self) -> None:
        self._replies: WeakValueDictionary[str, _Reply] = WeakValueDictionary()
        self._thinkers: set[str] = set()  # Models that have closed a thought they never opened.

    async def read(self, request: ReadDraft) -> Draft:
        reply = self._replies.setdefault(request.name, _Reply())
        while len(text := reply.draft()) <= request.longer_than:
            reply.grown.clear()
            reply.unread = -(len(text) // _LEAST_SHARE)
            await reply.grown.wait()
        return Draft(type="draft", text=text)

    async def write(
        self, plan: Plan, model: ModelSpec, stream: AsyncGenerator[JsonObject, None], prompt: Prompt
    ) -> JsonObject:
        """The completion that the stream comes to."""
        reply = self._replies.setdefault(plan.draft or "", _Reply())
        chunks, tail = ChunkAssembler(), ""
        thinks = _THINKERS.search(model.name or "") or plan.model in self._thinkers
        thinks = thinks and not model.has_sdk  # The library keeps reasoning apart.
        thinks = thinks or (model.hosted and reasoning_for(prompt.traits, model).share > 0)
        mark = prompt.traits.thought[1] if prompt.traits.thought else END_OF_THOUGHT
        pseudonymizer = prompt.pseudonymizer

        def draft() -> str:
            if chunks.has_calls:
                return ""
            after = mark if thinks and not chunks.reasons_apart else ""
            text = answer_so_far(chunks.content, after, model.hosted, eager=not pseudonymizer)
            return as_text(pseudonymizer.restore(text)) if pseudonymizer else text

        reply.draft = draft
        try:
            async with contextlib.aclosing(stream):
                async for chunk in stream:
                    reply.unread += len(added := chunks.add(chunk))
                    if MAY_END.search(tail := tail[-4:] + added) and reply.unread >= 0:
                        reply.grown.set()
        except (AttributeError, LookupError, TypeError):
            raise ModelError("model_error", "Its server's stream is not of chunks.", 0) from None
        finally:
            reply.draft = str
        if END_OF_THOUGHT in chunks.content and "<think>" not in chunks.content:
            self._thinkers.add(plan.model)
        return chunks.completion()


class _OneTry(Pool):
    """A plan that was sent again would start a reply anew, of which a part may have been shown."""

    def __init__(self, planners: Pool, topic: str) -> None:
        super().__init__(planners.links, patience=-1)
        self._topic = topic

    async def ask(self, request: Request, topic: str = "") -> Any:
        return await super().ask(request, self._topic)


def _name(state: State, reply: int) -> str:
    return f"{state.caller.run_id}:{reply}"


async def ask_streamed(
    state: State, planners: Pool, plan: Plan, send: Callable[[Pool, Plan], Awaitable[e.Event]]
) -> e.Event:
    """The runner's end of the plan."""
    assert state.stream
    run_id, name = state.caller.run_id, _name(state, state.stream.reply)
    try:
        event = await send(_OneTry(planners, run_id), plan.model_copy(update={"draft": name}))
    except ActorLost:
        await planners.ask(ReadDraft(name="", longer_than=-1), run_id)  # Until one is there again.
        return e.ModelFailed(task=plan.task, model=plan.model, problem=_LOST, retry_in=0)
    if isinstance(event, e.AnswerProposed):
        answer = streaming.answer_of(state, state.stream, event.answer)
        return event.model_copy(update={"answer": answer})
    return event


async def release(state: State, pools: Mapping[str, Pool], command: ReleaseText) -> e.Delta:
    """The reply's next sentences, once they have passed. If they do not, this never returns."""
    shown = state.stream
    assert shown
    name, task = _name(state, command.reply), state.tasks[command.task]
    heard, text, answer = len(shown.text) - shown.reply_at, None, ""
    with contextlib.suppress(ActorFailed, ActorLost):  # The answer can still come whole.
        while not text:
            wanted = ReadDraft(name=name, longer_than=heard + len(shown.text) // _LEAST_SHARE)
            draft: Draft = await pools["planner"].ask(wanted, state.caller.run_id)
            heard, answer = len(draft.text), streaming.answer_of(state, shown, draft.text)
            text = streaming.unshown(state, shown, masked_for(state, answer))
        audit = audit_of(state, task, answer)
        verdict = await pools["auditor"].ask(audit) if audit.grounding else None
        if not (isinstance(verdict, e.AnswerRejected) or getattr(verdict, "question", None)):
            return e.Delta(text=text, reply=command.reply)
    return await asyncio.Future[e.Delta]()
