"""A crew addressed as a model."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from callsheet.base.errors import (
    CallsheetError,
    Conflict,
    InvalidInput,
    NotFound,
    Overloaded,
    PermissionDenied,
    Problem,
    Unavailable,
)
from callsheet.base.values import JsonObject, as_text, digest, dumps, shorten
from callsheet.contracts.events import StopRequested
from callsheet.contracts.runs import ChatTurn, Decision, Label, Run, Submission
from callsheet.serve.gateway.auth import Caller, RequestContext
from callsheet.serve.gateway.errors import response_for
from callsheet.serve.gateway.runs import IdempotencyKey, caveat, crews, outcome_for

_KEEPALIVE_SECONDS = 10
_HUNG_UP = Problem(code="cancelled", message="The run was cancelled, since its caller hung up.")
_NO_RETRY = {"x-should-retry": "false"}
router = APIRouter(prefix="/v1")


class Part(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: str
    content: str | list[Part] | None = None


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Sampling settings are ignored: the project's own apply."""

    model: str
    messages: list[Message] = Field(min_length=1)
    user: Label | None = None
    n: Literal[1] | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None


@router.get("/models")
async def models(context: Caller) -> JsonObject:
    listed = [
        {"id": crew.name, "object": "model", "created": 0, "owned_by": "callsheet"}
        for crew in await crews(context)
    ]
    return {"object": "list", "data": listed}


@router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
async def chat(
    context: Caller,
    asked: ChatRequest,
    request: Request,
    idempotency_key: IdempotencyKey = None,
    x_stainless_retry_count: Annotated[int, Header(ge=0, le=10**6)] = 0,
) -> Response:
    """A caller who hangs up cancels the run, unless an Idempotency-Key lets them come back."""
    if asked.model not in context.compiled.crews:
        raise NotFound(f"There is no crew {shorten(asked.model, 100)!r}.", "model")
    last = asked.messages[-1]
    if last.role != "user" or last.content is None:
        raise InvalidInput("The last message must be the user's.", "messages")
    text = (
        last.content if isinstance(last.content, str) else "\n".join(p.text for p in last.content)
    )
    wanted = ChatTurn(crew=asked.model, message=text, user=asked.user, stream=bool(asked.stream))
    try:
        if idempotency_key:
            run_id = await context.submit(wanted, idempotency_key)
        else:
            run_id = await _submit_once(
                context, wanted, await request.body(), x_stainless_retry_count
            )
    except Conflict as conflict:  # OpenAI's clients would try a 409 again.
        response = response_for(conflict)
        response.headers.update(_NO_RETRY)
        return response
    head = {"id": f"chatcmpl-{run_id}", "created": int(time.time()), "model": asked.model}
    headers = {"x-callsheet-run": run_id} | _NO_RETRY
    outcome = asyncio.create_task(_outcome(context, run_id, request, cancel=not idempotency_key))
    if asked.stream:
        usage = bool(asked.stream_options and asked.stream_options.include_usage)
        chunks = _stream(
            context, run_id, head | {"object": "chat.completion.chunk"}, outcome, usage
        )
        return StreamingResponse(chunks, media_type="text/event-stream", headers=headers)
    if error := _error(run := await outcome):
        return JSONResponse(error, 422, headers)
    message = {"role": "assistant", "content": _content(run)}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return JSONResponse(
        head | {"object": "chat.completion", "choices": [choice], **_extras(run)}, 200, headers
    )


async def _submit_once(context: RequestContext, wanted: Submission, body: bytes, retry: int) -> str:
    """OpenAI's clients retry by themselves, and a second run would make its writes again."""
    attempts = context.backend.store.attempts
    request = digest(context.key.id, wanted.user, hashlib.sha256(body).hexdigest())
    if not (key := await attempts.key_for(request, retry)):
        raise Conflict(
            "This is a retry, and several recent requests are the same as it. To tell them apart, "
            "send each with its `user` or an Idempotency-Key.",
            "Idempotency-Key",
        )
    try:
        return await context.submit(wanted, key)
    except Overloaded:
        await attempts.refused(request, retry, key)
        raise


async def _outcome(
    context: RequestContext, run_id: str, request: Request, cancel: bool
) -> Run | None:
    """An earlier try's hang-up can be noticed before its retry has come, or after."""
    while (run := await outcome_for(context, run_id, request, False)) and run.reason == _HUNG_UP:
        try:
            await context.backend.decide(run_id, Decision(decision="retry"))  # Its writes stand.
        except CallsheetError:
            if (run := await context.backend.get(run_id)).reason == _HUNG_UP:
                break
    if cancel and not run:
        stop = StopRequested(status="cancelled", reason=_HUNG_UP)
        await context.backend.store.journal.post(run_id, "cancel", stop)
    return run


def _content(run: Run | None) -> str:
    return "\n\n".join(filter(None, [as_text(run and run.output), caveat(run) if run else None]))


def _error(run: Run | None) -> JsonObject | None:
    """Only a text has room for a caveat. A program would parse any other output, and go on."""
    ended_well = run and run.status in ("completed", "degraded")
    if run and ended_well and (isinstance(run.output, str) or not caveat(run)):
        return None
    why = run and (run.reason or run.waiting)
    code = run.reason.code if run and run.reason else "waiting"
    return {
        "error": {"code": code, "message": why.message if why else "", "field": None},
        **_extras(run),
    }


def _extras(run: Run | None) -> JsonObject:
    if not run:
        return {}
    counts = run.usage.model_dump(include={"prompt_tokens", "completion_tokens"})
    return {
        "usage": counts | {"total_tokens": sum(counts.values())},
        "run": run.model_dump(mode="json"),
    }


async def _relay(
    context: RequestContext,
    run_id: str,
    texts: asyncio.Queue[str | None],
    outcome: asyncio.Task[Run | None],
) -> None:
    """Released prose, and None once the `outcome` is known. That has whatever is missed here."""
    try:
        with contextlib.suppress(Unavailable):
            async with contextlib.aclosing(context.backend.pieces(run_id, -1)) as pieces:
                async for piece in pieces:
                    await context.require_unrevoked()
                    if piece.text and not piece.structured:
                        texts.put_nowait(piece.text)
        await asyncio.wait([outcome])
    finally:
        texts.put_nowait(None)


async def _stream(
    context: RequestContext,
    run_id: str,
    head: JsonObject,
    outcome: asyncio.Task[Run | None],
    usage: bool,
) -> AsyncIterator[str]:
    def chunk(delta: JsonObject, finish: str | None = None) -> str:
        return _data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    texts, sent = asyncio.Queue[str | None](), []
    relay = asyncio.create_task(_relay(context, run_id, texts, outcome))
    try:
        while True:
            try:
                if (text := await asyncio.wait_for(texts.get(), _KEEPALIVE_SECONDS)) is None:
                    break
            except TimeoutError:
                yield ": working\n\n"
                continue
            sent.append(text)
            yield chunk({"content": text})
        await relay
    except PermissionDenied as revoked:
        yield _data({"error": {"code": revoked.code, "message": str(revoked), "field": None}})
        return
    finally:
        relay.cancel()
    if error := _error(run := outcome.result()):
        yield _data(error)
        return
    if rest := _content(run).removeprefix("".join(sent)):
        yield chunk({"content": rest})
    yield chunk({}, "stop")
    if usage:
        yield _data(head | {"choices": [], **_extras(run)})
    yield "data: [DONE]\n\n"


def _data(value: JsonObject) -> str:
    return f"data: {dumps(value)}\n\n"
