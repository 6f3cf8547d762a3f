"""A crew as an AG-UI agent. Its thread is a conversation, and its interrupts are a run's waits."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from callsheet.base.errors import InvalidInput, NotFound, parsed
from callsheet.base.values import Frozen, Json, JsonObject, digest
from callsheet.contracts.chat.conversations import Language
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.runs import Decision, Label, Verdict, Waiting
from callsheet.engine.policy.notices import waiting_text
from callsheet.serve.gateway import replies
from callsheet.serve.gateway.auth import Caller, RequestContext
from callsheet.serve.gateway.replies import STREAMS, End, Reply, sse
from callsheet.serve.gateway.senders import Sender, SenderHeaders
from callsheet.service.chat.turns import ReplyId, Turn, readable

_REASONS = {"confirmation": "confirmation", "question": "input_required"}
router = APIRouter(prefix="/v1")


class Message(replies.Message):
    id: str = ""
    calls: list[JsonObject] | None = Field(default=None, alias="toolCalls")


class Resume(BaseModel):
    interrupt: str = Field(alias="interruptId")
    status: Literal["resolved", "cancelled"]
    payload: Json = None

    @property
    def wait_id(self) -> str:
        return self.interrupt.partition("_")[2]


class Payload(Frozen):
    """It has no room for edited arguments, since a yes covers the call as it was shown."""

    approved: bool | None = Field(default=None, strict=True)
    text: str | None = None
    decision: Verdict | None = None
    result: Json = None


class RunInput(BaseModel):
    """`tools`, `context` and `state` are ignored: the project's own apply."""

    thread: Label = Field(alias="threadId")
    run: Label = Field(alias="runId")
    messages: list[Message]
    resume: list[Resume] | None = Field(default=None, max_length=1000)


@router.post("/ag-ui/{crew}", responses=STREAMS)
async def run_agent(
    context: Caller, crew: str, asked: RunInput, request: Request, sender: SenderHeaders
) -> Response:
    """The run goes on if its caller hangs up. Asking again gives what the caller still lacks."""
    replies.require_crew(context, crew, "crew")
    reply = await _resumed(context, asked, sender)
    if not reply:
        turn = Turn(
            crew=crew,
            message=replies.last_user_text([*asked.messages], "messages"),
            history=replies.history_of(asked.messages[:-1]),
            user=sender.user,
            conversation=asked.thread,
            whole=True,
            stream=True,
        )
        once = replace(sender, key=sender.key or digest(asked.thread, asked.run))
        reply = await replies.reply_to(context, turn, once, b"")
    reply.live = True
    return reply.streamed(request, _events(reply, asked))


async def _reply(context: RequestContext, asked: RunInput, sender: Sender, name: ReplyId) -> Reply:
    run = await readable(context.backend, name)
    if (run.accepted.user, run.accepted.conversation) != (sender.user, asked.thread):
        raise NotFound(f"There is no reply '{name}'.")
    return Reply(context, name, run)


async def _resumed(context: RequestContext, asked: RunInput, sender: Sender) -> Reply | None:
    """The reply that the request decides on or takes up again. None if its message is a turn.

    A client sends its `resume` again until a run has finished, so one may be settled already.
    """
    backend, last = context.backend, asked.messages[-1] if asked.messages else Message()
    has_message, begun = last.role == "user", None
    with contextlib.suppress(NotFound):
        begun = None if has_message else ReplyId.within(last.id)
    if not (resume := asked.resume):
        return await _reply(context, asked, sender, begun) if begun else None
    name = ReplyId.within(resume[0].interrupt)
    if any(ReplyId.within(each.interrupt).run_id != name.run_id for each in resume):
        raise InvalidInput("These interrupts are of more than one run.", "resume")
    reply = await _reply(context, asked, sender, name)
    waits = {each.id: each for each in (await backend.get(name.run_id)).waits}
    given = [each for each in resume if each.status == "resolved" and each.payload is not None]
    decided = not has_message or any(each.wait_id in waits for each in given)
    for decision in [_decision(each) for each in given if decided]:
        await backend.decide(name.run_id, decision)
    dropped = (waits.get(each.wait_id) for each in resume if each.status == "cancelled")
    for wait in (each for each in dropped if each and each.for_the_user):
        if has_message or "reject" not in wait.decisions:
            await backend.stop(name.run_id)
            break
        await backend.decide(name.run_id, Decision(waiting_id=wait.id, decision="reject"))
    if begun and begun.run_id != name.run_id:
        return await _reply(context, asked, sender, begun)
    return reply if decided else None


def _decision(resume: Resume) -> Decision:
    value = resume.payload
    if not isinstance(value, dict):
        value = {"approved" if isinstance(value, bool) else "text": value}
    given = parsed(Payload, **value)
    by_button: Verdict | None = (
        None if given.approved is None else "approve" if given.approved else "reject"
    )
    verdict = given.decision or by_button or "answer"
    return Decision(
        waiting_id=resume.wait_id, decision=verdict, text=given.text, result=given.result
    )


def _interrupt(wait: Waiting, after: ReplyId, approves: bool, language: Language) -> JsonObject:
    """Only a key that may decide is told what staff are asked."""
    own = wait.for_the_user or approves
    fields: JsonObject = {"text": {"type": "string"}}
    if "approve" in wait.decisions:
        fields["approved"] = {"type": "boolean"}
    if not wait.for_the_user:
        fields |= {"decision": {"enum": wait.decisions}, "result": {}}
    told = {
        "id": f"{after}_{wait.id}",
        "reason": _REASONS.get(wait.kind, f"callsheet:{wait.kind}"),
        "message": wait.message if own else waiting_text(wait, language),
        "metadata": {"run_id": after.run_id} | (wait.model_dump(mode="json") if own else {}),
    }
    if own and wait.decisions:
        schema = {"type": "object", "properties": fields, "additionalProperties": False}
        told["responseSchema"] = schema
    if wait.expires and wait.for_a_person:
        told["expiresAt"] = datetime.fromtimestamp(wait.expires, UTC).isoformat()
    return told


class _Events:
    """A message's id follows from the journal, so what the client has of it is not sent again."""

    def __init__(self, reply: Reply, asked: RunInput) -> None:
        self._reply, self._message, self._known = reply, "", 0
        self._has = {each.id: len(each.text) for each in asked.messages}
        self._calls = {str(call.get("id")) for m in asked.messages for call in m.calls or ()}
        self.run = {"threadId": asked.thread, "runId": asked.run}

    def add(self, part: Piece | End) -> Iterator[tuple[str, JsonObject]]:
        if isinstance(part, Piece) and not part.tool:
            yield from self._text(part)
            return
        if self._message:
            yield "TEXT_MESSAGE_END", {"messageId": self._message}
            self._message = ""
        yield from self._tool(part) if isinstance(part, Piece) else [self._end(part)]

    def _text(self, piece: Piece) -> Iterator[tuple[str, JsonObject]]:
        text = piece.text
        if not self._message:
            self._message, text = f"{self._reply.id}_{piece.seq}", text.lstrip()
            self._known = self._has.get(self._message, 0)
            yield "TEXT_MESSAGE_START", {"messageId": self._message, "role": "assistant"}
        new, self._known = text[self._known :], max(0, self._known - len(text))
        if new:
            yield "TEXT_MESSAGE_CONTENT", {"messageId": self._message, "delta": new}

    def _tool(self, piece: Piece) -> Iterator[tuple[str, JsonObject]]:
        name, call = f"{self._reply.id}_{piece.seq}", {"toolCallId": f"{piece.run_id}_{piece.call}"}
        if call["toolCallId"] not in self._calls:
            self._calls.add(call["toolCallId"])
            parent = f"{name}_call"
            yield "TOOL_CALL_START", call | {"toolCallName": piece.tool, "parentMessageId": parent}
            yield "TOOL_CALL_ARGS", call | {"delta": "{}"}
            yield "TOOL_CALL_END", call
        if piece.status != "started" and name not in self._has:
            result = {"messageId": name, "role": "tool", "content": piece.status}
            yield "TOOL_CALL_RESULT", call | result

    def _end(self, end: End) -> tuple[str, JsonObject]:
        run = end.run
        if run and run.status == "cancelled":
            return "RUN_FINISHED", self.run | {"outcome": {"type": "cancelled"}}
        if end.error:
            return "RUN_ERROR", {"code": end.error.code, "message": end.error.message}
        assert run
        if not run.waits:
            result = {} if run.output is None else {"result": run.output}
            return "RUN_FINISHED", self.run | {"outcome": {"type": "success"}} | result
        approves = "approve" in self._reply.context.key.rights
        asked = [
            _interrupt(each, ReplyId(run.id, end.seq), approves, end.language) for each in run.waits
        ]
        return "RUN_FINISHED", self.run | {"outcome": {"type": "interrupt", "interrupts": asked}}


async def _events(reply: Reply, asked: RunInput) -> AsyncIterator[str]:
    events = _Events(reply, asked)
    facts = {"protocolVersion": "1.0", "metadata": {"run_id": reply.id.run_id}}
    yield sse({"type": "RUN_STARTED", **events.run, **facts})
    async for part in reply.parts():
        for kind, told in events.add(part):
            yield sse({"type": kind, **told})
