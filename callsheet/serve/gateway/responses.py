"""A crew addressed as a model, over OpenAI's Responses API. A response is read from its journal."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from callsheet.base.errors import InvalidInput, NotFound
from callsheet.base.values import Json, JsonObject
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.events import RunWaiting
from callsheet.contracts.runs import ACTIVE, Label
from callsheet.serve.gateway import replies
from callsheet.serve.gateway.auth import Caller, RequestContext
from callsheet.serve.gateway.replies import STREAMS, End, Message, Reply, sse
from callsheet.serve.gateway.senders import Sender, SenderHeaders
from callsheet.service.chat.turns import ReplyId, Turn, readable

router = APIRouter(prefix="/v1")


class Named(BaseModel):
    id: Label


class ResponseRequest(BaseModel):
    """Sampling settings, `instructions` and `tools` are ignored: the project's own apply."""

    model: str
    input: str | list[Message]
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: Label | Named | None = None
    user: Label | None = None
    safety_identifier: Label | None = None
    stream: bool | None = False
    background: bool | None = False
    store: bool | None = True


class NewConversation(BaseModel):
    items: list[Json] | None = None


def _text_part(text: str) -> JsonObject:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


class _Output:
    """Builds a response from a reply's parts, and says each step as one of the API's events.

    A tool is an `mcp_call`, which is the API's item for a call that the server makes itself.
    """

    def __init__(self, reply: Reply, model: str, previous: str | None = None) -> None:
        run = reply.run and reply.run.accepted
        self.items: list[JsonObject] = []
        self.response: JsonObject = {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": reply.created,
            "status": "in_progress",
            "model": model,
            "output": self.items,
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "previous_response_id": previous,
            "conversation": {"id": run.conversation} if run and run.conversation else None,
            "user": run and run.user,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }
        self._name, self._texts = str(reply.id), list[str]()
        self._calls: dict[int | None, int] = {}  # Those under way, with their places.

    def add(self, part: Piece | End) -> Iterator[tuple[str, JsonObject]]:
        if isinstance(part, End):
            yield from self._close_message()
            yield from self._end(part)
        elif part.tool:
            yield from self._tool(part)
        else:
            if not self._texts:
                yield self._open("msg", type="message", role="assistant", content=[])
                yield "content_part.added", self._in_message(part=_text_part(""))
            self._texts.append(part.text)
            yield "output_text.delta", self._in_message(delta=part.text, logprobs=[])

    def _open(self, kind: str, **item: Json) -> tuple[str, JsonObject]:
        index = len(self.items)
        self.items.append({"id": f"{kind}_{self._name}_{index}", "status": "in_progress", **item})
        return "output_item.added", {"output_index": index, "item": self.items[index]}

    def _close(self, index: int, status: str) -> tuple[str, JsonObject]:
        self.items[index]["status"] = status
        return "output_item.done", {"output_index": index, "item": self.items[index]}

    def _at(self, index: int) -> JsonObject:
        return {"item_id": self.items[index]["id"], "output_index": index}

    def _in_message(self, **more: Json) -> JsonObject:
        return self._at(len(self.items) - 1) | {"content_index": 0, **more}

    def _close_message(self) -> Iterator[tuple[str, JsonObject]]:
        if self._texts:
            text, self._texts = "".join(self._texts), []
            self.items[-1]["content"] = [_text_part(text)]
            yield "output_text.done", self._in_message(text=text, logprobs=[])
            yield "content_part.done", self._in_message(part=_text_part(text))
            yield self._close(len(self.items) - 1, "completed")

    def _tool(self, piece: Piece) -> Iterator[tuple[str, JsonObject]]:
        if piece.call not in self._calls:
            yield from self._close_message()
            self._calls[piece.call] = len(self.items)
            facts = {"name": piece.tool, "server_label": "callsheet", "arguments": "{}"}
            yield self._open("mcp", type="mcp_call", **facts)
            yield "mcp_call.in_progress", self._at(self._calls[piece.call])
        if piece.status != "started":
            status = "completed" if piece.status == "done" else "failed"
            yield f"mcp_call.{status}", self._at(self._calls[piece.call])
            yield self._close(self._calls.pop(piece.call), status)

    def _end(self, end: End) -> Iterator[tuple[str, JsonObject]]:
        yield from (self._close(index, "incomplete") for index in self._calls.values())
        used, status = end.usage, "failed" if end.error else "completed"
        self.response |= {
            "status": "cancelled" if end.run and end.run.status == "cancelled" else status,
            "error": end.error and {"code": end.error.code, "message": end.error.message},
            "usage": {
                "input_tokens": used.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": used.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": used.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": used.prompt_tokens + used.completion_tokens,
            },
            "run": end.run and end.run.model_dump(mode="json"),
        }
        yield status, {"response": self.response}

    def of(self, parts: list[Piece | End]) -> JsonObject:
        for part in parts:
            list(self.add(part))
        if self._texts:
            self.items[-1]["content"] = [_text_part("".join(self._texts))]
        return self.response


async def _events(reply: Reply, output: _Output, after: int = -1) -> AsyncIterator[str]:
    """They are numbered alike on every reading, since they follow from the journal alone."""

    async def steps() -> AsyncIterator[tuple[str, JsonObject]]:
        for name in ("created", "in_progress"):
            yield name, {"response": output.response}
        async for part in reply.parts():
            for step in output.add(part):
                yield step

    number = -1
    async for name, facts in steps():
        if (number := number + 1) > after:
            kind = f"response.{name}"
            yield sse({"type": kind, "sequence_number": number, **facts}, kind)


async def _so_far(reply: Reply, output: _Output) -> Response:
    (now := asyncio.Event()).set()
    return JSONResponse(output.of([each async for each in reply.parts(now)]), 200, reply.headers)


async def _last_run(context: RequestContext, conversation: str) -> str | None:
    """Of a conversation whose id was made here: "" if it has none yet."""
    return await context.backend.store.conversations.last_run(context.key.tenant, conversation)


async def _user_of(context: RequestContext, run_id: str | None) -> str | None:
    if not run_id:
        return None
    try:
        return (await readable(context.backend, ReplyId(run_id))).accepted.user
    except NotFound:
        raise NotFound("There is no such conversation.", "conversation") from None


@router.post("/responses", responses=STREAMS)
async def create(
    context: Caller, asked: ResponseRequest, request: Request, sender: SenderHeaders
) -> Response:
    """The run goes on if its caller hangs up, and its response can be asked for again."""
    replies.require_crew(context, asked.model, "model")
    given = asked.input
    messages = [Message(role="user", content=given)] if isinstance(given, str) else given
    reply = replies.housekeeping_reply(context, sender, messages, asked.instructions or "")
    reply = reply or await _reply(context, asked, messages, sender, await request.body())
    output = _Output(reply, asked.model, asked.previous_response_id)
    if asked.stream:
        return reply.streamed(request, _events(reply, output))
    if asked.background:
        return await _so_far(reply, output)
    response = output.of(await reply.whole(request))
    return JSONResponse(response, 422 if response["error"] else 200, reply.headers)


async def _reply(
    context: RequestContext,
    asked: ResponseRequest,
    messages: list[Message],
    sender: Sender,
    body: bytes,
) -> Reply:
    name = asked.conversation.id if isinstance(asked.conversation, Named) else asked.conversation
    if name and asked.previous_response_id:
        raise InvalidInput("Send 'conversation' or 'previous_response_id'.", "conversation")
    user = sender.user or asked.user or asked.safety_identifier
    last = await _last_run(context, name) if name else None
    if last and (owner := await _user_of(context, last)) != user:
        if user:
            raise InvalidInput("That conversation is not this user's.", "conversation")
        user = owner
    turn = Turn(
        crew=asked.model,
        message=replies.last_user_text(messages, "input"),
        history=replies.history_of(messages[:-1]),
        user=user,
        conversation=name or sender.conversation,
        previous=ReplyId.within(asked.previous_response_id) if asked.previous_response_id else None,
        whole=sender.whole,
        only_new=bool(name),
        kept=asked.store is not False,
        stream=bool(asked.stream or asked.background),
    )
    reply = await replies.reply_to(context, turn, sender, body)
    if name and last is not None:
        await context.backend.store.conversations.note(context.key.tenant, name, reply.id.run_id)
    return reply


async def _stored(context: RequestContext, response_id: str) -> tuple[Reply, _Output]:
    name = ReplyId.within(response_id)
    run = await readable(context.backend, name)
    reply = Reply(context, name, run)
    return reply, _Output(reply, run.accepted.crew)


@router.get("/responses/{response_id}", responses=STREAMS)
async def retrieve(
    context: Caller,
    response_id: str,
    request: Request,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1, le=10**9)] = -1,
) -> Response:
    """As it stands or, with `stream`, its events after the one with that `sequence_number`."""
    reply, output = await _stored(context, response_id)
    if stream:
        return reply.streamed(request, _events(reply, output, starting_after))
    return await _so_far(reply, output)


@router.post("/responses/{response_id}/cancel")
async def cancel(context: Caller, response_id: str) -> Response:
    """A write that has begun is seen through. A response that is complete stays as it is."""
    reply, output = await _stored(context, response_id)
    assert reply.run
    rest = reply.run.entries[reply.id.after + 1 :]
    if reply.run.status in ACTIVE and not any(isinstance(x.event, RunWaiting) for x in rest):
        await context.backend.stop(reply.id.run_id)
    return await _so_far(reply, output)


@router.post("/conversations")
async def create_conversation(context: Caller, asked: NewConversation | None = None) -> JsonObject:
    if asked and asked.items:
        raise InvalidInput("Send earlier messages in the first response's 'input'.", "items")
    await context.backend.store.memory.require_room()
    name = f"conv_{secrets.token_hex(16)}"
    await context.backend.store.conversations.note(context.key.tenant, name, "")
    return {"id": name, "object": "conversation", "created_at": int(time.time()), "metadata": {}}


@router.get("/conversations/{conversation}/items")
async def items(
    context: Caller,
    conversation: str,
    sender: SenderHeaders,
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    order: Literal["asc", "desc"] = "desc",
) -> JsonObject:
    """What the user said and was told."""
    last = await _last_run(context, conversation)
    user = sender.user or await _user_of(context, last)
    said = [] if last == "" else (await context.backend.conversation(user, conversation)).messages
    said = [each for each in said if each.role != "staff"][:: 1 if order == "asc" else -1]
    names = [f"msg_{each.id}" for each in said]
    if after and after not in names:
        raise InvalidInput("The conversation has no such item.", "after")
    start = names.index(after) + 1 if after else 0
    page = [
        {"id": name, "type": "message", "status": "completed", "role": each.role}
        | {"content": [{"type": "input_text", "text": each.text}]}
        | ({"content": [_text_part(each.text)]} if each.role == "assistant" else {})
        for name, each in list(zip(names, said, strict=True))[start : start + limit]
    ]
    ends = {"first_id": page[0]["id"], "last_id": page[-1]["id"]} if page else {}
    return {"object": "list", "data": page, "has_more": start + limit < len(said), **ends}
