"""A crew addressed as a model, over Chat Completions."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from callsheet.base.values import JsonObject
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.runs import Label
from callsheet.serve.gateway import replies
from callsheet.serve.gateway.auth import Caller
from callsheet.serve.gateway.replies import STREAMS, End, Message, Reply, sse
from callsheet.serve.gateway.runs import crews
from callsheet.serve.gateway.senders import SenderHeaders
from callsheet.service.chat.turns import Turn

router = APIRouter(prefix="/v1")


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Sampling settings are ignored: the project's own apply."""

    model: str
    messages: list[Message] = Field(min_length=1)
    user: Label | None = None
    safety_identifier: Label | None = None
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


@router.post("/chat/completions", responses=STREAMS)
async def chat(
    context: Caller,
    asked: ChatRequest,
    request: Request,
    sender: SenderHeaders,
    last_event_id: Annotated[int, Header(ge=-1, le=10**9)] = -1,
) -> Response:
    """A caller who hangs up cancels the run, unless an Idempotency-Key lets them come back."""
    replies.require_crew(context, asked.model, "model")
    if not (reply := replies.housekeeping_reply(context, sender, asked.messages)):
        turn = Turn(
            crew=asked.model,
            message=replies.last_user_text(asked.messages, "messages"),
            history=replies.history_of(asked.messages[:-1]),
            user=sender.user or asked.user or asked.safety_identifier,
            conversation=sender.conversation,
            whole=sender.whole,
            stream=bool(asked.stream),
        )
        reply = await replies.reply_to(context, turn, sender, await request.body())
        reply.cancels = not sender.key
    name = reply.id.run_id if reply.id.after < 0 else reply.id
    head = {"id": f"chatcmpl-{name}", "created": reply.created, "model": asked.model}
    if asked.stream:
        usage = bool(asked.stream_options and asked.stream_options.include_usage)
        head["object"] = "chat.completion.chunk"
        return reply.streamed(request, _chunks(reply, head, usage, last_event_id))
    *pieces, end = await reply.whole(request)
    assert isinstance(end, End)
    if end.error:
        return JSONResponse(_error(end), 422, reply.headers)
    message = {"role": "assistant", "content": "".join(map(str, pieces))}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    whole = head | {"object": "chat.completion", "choices": [choice], **_extras(end)}
    return JSONResponse(whole, 200, reply.headers)


def _error(end: End) -> JsonObject:
    assert end.error
    return {"error": {"code": end.error.code, "message": end.error.message, "field": None}} | (
        _extras(end)
    )


def _extras(end: End) -> JsonObject:
    counts = end.usage.model_dump(include={"prompt_tokens", "completion_tokens"})
    run = end.run and end.run.model_dump(mode="json")
    return {"usage": counts | {"total_tokens": sum(counts.values())}, "run": run}


def _progress(piece: Piece) -> JsonObject:
    """Not as `tool_calls`, which a client would try to make. Open WebUI shows this as a status."""
    facts = piece.model_dump(include={"call", "tool", "status"})
    shown = {"description": f"{piece.tool}: {piece.status}", "done": piece.status != "started"}
    return {"event": {"type": "status", "data": facts | shown}}


async def _chunks(reply: Reply, head: JsonObject, usage: bool, after: int) -> AsyncIterator[str]:
    def chunk(delta: JsonObject, finish: str | None = None) -> JsonObject:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield sse(chunk({"role": "assistant", "content": ""}))
    number = 0
    async for part in reply.parts():
        if isinstance(part, Piece):
            if (number := number + 1) > after:
                data = chunk({}) | _progress(part) if part.tool else chunk({"content": part.text})
                yield sse(data, number=number)
        elif part.error:
            yield sse(_error(part))
        else:
            yield sse(chunk({}, "stop"))
            if usage:
                yield sse(head | {"choices": [], **_extras(part)})
            yield "data: [DONE]\n\n"
