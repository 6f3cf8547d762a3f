"""What the chat routes share: a request becomes a turn, and a stretch of a run is its reply."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any

from fastapi import Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from callsheet.actors.state import state_of
from callsheet.base.errors import (
    CallsheetError,
    Conflict,
    InvalidInput,
    NotFound,
    Overloaded,
    Problem,
    Unavailable,
    parsed,
)
from callsheet.base.values import Frozen, JsonObject, dumps, shorten
from callsheet.contracts.chat.conversations import ChatMessage, Language
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.events import StopRequested
from callsheet.contracts.runs import Decision, Run, Usage
from callsheet.engine.policy import notices
from callsheet.engine.state import State
from callsheet.serve.gateway import housekeeping
from callsheet.serve.gateway.auth import RequestContext
from callsheet.serve.gateway.runs import caveat, unless
from callsheet.serve.gateway.senders import Sender
from callsheet.service import pieces
from callsheet.service.chat import turns
from callsheet.service.chat.turns import ReplyId, Turn
from callsheet.store.runs.attempts import request_digest
from callsheet.store.runs.snapshot import Snapshot

NO_RETRY = {"x-should-retry": "false"}
STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
_KEEPALIVE_SECONDS = 10
_READ_AHEAD = 4  # Events, for a client that is slow to read them.
_HUNG_UP = Problem(code="cancelled", message="The run was cancelled, since its caller hung up.")
_UNREACHABLE = Problem(
    code=Unavailable.code, message="The store cannot be reached. The run goes on."
)
_ANONYMOUS = (
    "[A yes cannot be taken here, since the request has no `user` and no X-Conversation-Id.]"
)


class Part(BaseModel):
    type: str
    text: str | None = None


class Message(BaseModel):
    """As all three protocols have it. What has no role, such as a call, is no message."""

    role: str | None = None
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(each.text for each in self.content if each.text)
        return self.content or ""


def history_of(messages: Iterable[Message]) -> list[ChatMessage]:
    """A client's system messages and tool results count for nothing."""
    spoken = (each for each in messages if each.role in ("user", "assistant") and each.text)
    return [parsed(ChatMessage, role=each.role, text=each.text) for each in spoken]


def last_user_text(messages: list[Message], field: str) -> str:
    last = messages[-1] if messages else Message()
    if last.role != "user" or last.content is None:
        raise InvalidInput("The last message must be the user's.", field)
    if isinstance(last.content, list) and (other := [p for p in last.content if p.text is None]):
        raise InvalidInput(f"A message can hold only text, not {shorten(other[0].type)!r}.", field)
    return last.text


def require_crew(context: RequestContext, name: str, field: str) -> None:
    if name not in context.compiled.crews:
        raise NotFound(f"There is no crew {shorten(name, 100)!r}.", field)


class End(Frozen):
    """`usage` has the reply's own tokens, and `seq` its last place in the journal."""

    run: Run | None = None
    error: Problem | None = None
    usage: Usage = Usage()
    seq: int = 0
    language: Language = "en"


@dataclass
class Reply:
    """Without a `run`, it is the `fixed` answer to a front end's own request.

    One that is `live` goes on through any wait that has been settled, and tells of every open
    one. One that `cancels` stops its run when its reader leaves. An `anonymous` one has a caller
    whose next message cannot be told from anyone else's.
    """

    context: RequestContext
    id: ReplyId
    run: Snapshot | None = None
    fixed: str = ""
    live: bool = False
    cancels: bool = False
    anonymous: bool = False
    created: int = field(init=False)

    def __post_init__(self) -> None:
        self.created = int(self.run.entries[max(self.id.after, 0)].at if self.run else time.time())

    @property
    def headers(self) -> dict[str, str]:
        return NO_RETRY | ({"x-callsheet-run": self.id.run_id} if self.run else {})

    async def parts(
        self, closing: asyncio.Event | None = None
    ) -> AsyncGenerator[Piece | End, None]:
        """Text and tools' progress, and then an End, unless `closing` is set before that."""
        if not self.run:
            yield Piece(type="text", run_id="", seq=0, text=self.fixed)
            yield End()
            return
        begun, held = False, ""
        try:
            async with contextlib.aclosing(self._pieces(closing)) as found:
                async for piece in found:
                    await self.context.require_unrevoked()
                    text = piece.text if begun else piece.text.lstrip()
                    if piece.run:
                        state = await self._state_for_notices(piece.run)
                        language = notices.language_of(state) if state else "en"
                        last, error = self._closing_text(piece.run, state, language)
                        text = "\n\n".join(filter(None, [held, last]))
                        if text and not error and piece.seq > self.id.after:
                            text = f"\n\n{text}" if begun else text
                            yield Piece(type="text", run_id=piece.run_id, seq=piece.seq, text=text)
                        usage = await self._usage(self.run, piece.run)
                        yield End(
                            run=piece.run,
                            error=error,
                            usage=usage,
                            seq=piece.seq,
                            language=language,
                        )
                    elif piece.structured:
                        held = text
                    elif text or piece.tool:
                        begun = begun or bool(text)
                        yield piece.model_copy(update={"text": text})
        except Unavailable:  # Its message is for the operator.
            if closing:
                raise
            yield End(error=_UNREACHABLE)
        except CallsheetError as error:
            yield End(error=Problem(code=error.code, message=str(error)))

    async def _pieces(self, closing: asyncio.Event | None) -> AsyncGenerator[Piece, None]:
        """An earlier try's hang-up can be noticed before its retry has come, or after."""
        backend, (run_id, after) = self.context.backend, self.id
        while True:
            following = pieces.follow(backend, run_id, after, closing, not self.live)
            try:
                async with contextlib.aclosing(following):
                    async for piece in following:
                        after = piece.seq
                        if piece.run and await self._resumed(piece.run):
                            break
                        yield piece
                    else:
                        return
            except Unavailable:  # The run goes on, and an error here would invite a second.
                if closing:
                    raise
                await asyncio.sleep(1)

    async def _resumed(self, run: Run) -> bool:
        if not (self.cancels and run.reason == _HUNG_UP):
            return False
        try:
            await self.context.backend.decide(run.id, Decision(decision="retry"))
        except CallsheetError:
            return (await self.context.backend.get(run.id)).reason != _HUNG_UP
        return True

    async def _state_for_notices(self, run: Run) -> State | None:
        """It is read only where the runtime has something of its own to tell the user."""
        fell_short = run.status in notices.STOPPED or caveat(run)
        if not fell_short and all(each.for_the_user for each in run.waits):
            return None
        backend = self.context.backend
        return await state_of(backend.store, await backend.snapshot(run.id))

    def _closing_text(
        self, run: Run, state: State | None, language: Language
    ) -> tuple[str, Problem | None]:
        """Only a text has room for a caveat. A program would parse any other output, and go on."""
        if waiting := run.waiting:
            if self.anonymous and not waiting.for_the_user:
                return "", Problem(code="waiting", message=waiting.message)
            told = [
                notices.waiting_text(each, language)
                for each in (run.waits if self.live else [waiting])
            ]
            if state and waiting.for_a_person and not waiting.for_the_user:
                told[:0] = notices.before_staff(state, language)
            if self.anonymous and waiting.kind == "confirmation":
                told.append(_ANONYMOUS)
            return "\n\n".join(dict.fromkeys(told)), None
        note = notices.fell_short(state, run) if state and caveat(run) else ""
        if run.status in ("completed", "degraded") and (isinstance(run.output, str) or not note):
            return note, None
        reason = run.reason or Problem(code=run.status, message="")
        if state and run.status in notices.STOPPED:
            reason = Problem(code=reason.code, message=notices.stopped(state, run.status))
        return "", reason

    async def _usage(self, snapshot: Snapshot, run: Run) -> Usage:
        if self.id.after < 0:
            return run.usage
        before = (await pieces.at_wait(self.context.backend, snapshot, self.id.after)).usage
        tokens = ("prompt_tokens", "completion_tokens", "cached_tokens")
        return Usage(**{name: getattr(run.usage, name) - getattr(before, name) for name in tokens})

    async def hang_up(self) -> None:
        if self.run and self.cancels:
            stop = StopRequested(status="cancelled", reason=_HUNG_UP)
            await self.context.backend.store.journal.post(self.id.run_id, "cancel", stop)

    async def whole(self, request: Request) -> list[Piece | End]:
        async def read() -> list[Piece | End]:
            return [each async for each in self.parts()]

        if (found := await unless(request.receive(), read())) is None:
            await self.hang_up()
        return found or [End(error=_HUNG_UP)]

    def streamed(self, request: Request, events: AsyncIterator[str]) -> StreamingResponse:
        queue = asyncio.Queue[str | None]()
        room = asyncio.Semaphore(_READ_AHEAD)

        async def fill() -> bool:
            async for event in events:
                await room.acquire()
                queue.put_nowait(event)
            return True

        async def relay() -> None:
            try:
                if not await unless(request.receive(), fill()):
                    await self.hang_up()
            finally:
                queue.put_nowait(None)

        async def body(relaying: asyncio.Task[None]) -> AsyncIterator[str]:
            while True:
                try:
                    if (event := await asyncio.wait_for(queue.get(), _KEEPALIVE_SECONDS)) is None:
                        break
                    room.release()
                except TimeoutError:
                    event = ": working\n\n"
                yield event
            await relaying

        headers = self.headers | {"cache-control": "no-cache", "x-accel-buffering": "no"}
        chunks = body(asyncio.create_task(relay()))
        return StreamingResponse(chunks, media_type="text/event-stream", headers=headers)


def sse(data: JsonObject, name: str | None = None, number: int | None = None) -> str:
    head = (f"event: {name}\n" if name else "") + ("" if number is None else f"id: {number}\n")
    return f"{head}data: {dumps(data)}\n\n"


def housekeeping_reply(
    context: RequestContext, sender: Sender, messages: list[Message], instructions: str = ""
) -> Reply | None:
    """The reply to a front end that wants a title or the like. It touches no conversation."""
    system = (each.text for each in messages if each.role in ("system", "developer"))
    text = housekeeping.answer(sender.task, instructions or next(system, ""), history_of(messages))
    return None if text is None else Reply(context, ReplyId(secrets.token_hex(11)[1:]), fixed=text)


async def reply_to(context: RequestContext, turn: Turn, sender: Sender, body: bytes) -> Reply:
    """OpenAI's clients retry by themselves, and a second run would make its writes again."""
    attempts = context.backend.store.attempts
    request = request_digest(context.key.id, turn.user, turn.conversation, body)
    if not (key := sender.key or await attempts.key_for(request, sender.retry)):
        raise Conflict(
            "This is a retry, and several recent requests are the same as it. To tell them apart, "
            "send each with its `user` or an Idempotency-Key.",
            "Idempotency-Key",
        )
    again = bool(sender.key or sender.retry)
    try:
        with context.submitting():
            found = await turns.submit_turn(context.backend, turn, key, again, context.traceparent)
    except Overloaded:
        if not sender.key:
            await attempts.refused(request, sender.retry, key)
        raise
    named = turn.user or turn.conversation or turn.previous or turn.kept
    return Reply(context, *found, anonymous=not named)
