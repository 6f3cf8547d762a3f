"""The crews as MCP tools, over streamable HTTP without sessions. A call is a run."""

import asyncio
import contextlib

from fastapi import APIRouter, Request, Response

from callsheet.base.errors import (
    CrewFrozen,
    InvalidInput,
    Overloaded,
    PermissionDenied,
    Unavailable,
)
from callsheet.base.schemas import object_of
from callsheet.base.values import JsonObject, as_text, dumps, shorten
from callsheet.contracts.runs import ACTIVE, CrewInfo, Run, Submission
from callsheet.remote import mcp_protocol as protocol
from callsheet.serve.gateway.auth import Caller, RequestContext
from callsheet.serve.gateway.mcp_messages import EARLIER, SERVER, Message
from callsheet.serve.gateway.runs import caveat, crews, unless

_VERSIONS = [protocol.CURRENT, *EARLIER]
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}  # Each key has its own crews.
router = APIRouter()


@router.post("/mcp", responses={202: {"description": "For a notification."}})
async def mcp(context: Caller, message: Message, request: Request) -> Response:
    """Calling a tool needs the right `run`. A caller who hangs up cancels the run."""
    if message.id is None or message.method is None:
        return Response(status_code=202)
    current = message.is_current(request.headers.get("MCP-Protocol-Version"))
    if current and (refusal := _refusal(message, request)):
        return refusal
    result: JsonObject
    match message.method:
        case "initialize":
            asked = (message.params or {}).get("protocolVersion")
            result = {
                "protocolVersion": asked if asked in EARLIER else EARLIER[0],
                "capabilities": {"tools": {}},
                "serverInfo": SERVER,
            }
        case "server/discover" if current:
            result = {"supportedVersions": _VERSIONS, "capabilities": {"tools": {}}, **_UNCACHED}
        case "ping" if not current:
            result = {}
        case "tools/list":
            result = {"tools": [_tool(context, crew) for crew in await crews(context)]}
            result |= _UNCACHED if current else {}
        case "tools/call":
            return await _call(context, message, request, current)
        case _:
            status = 404 if current else 200
            return message.error(protocol.METHOD_NOT_FOUND, "Only tools are offered.", status)
    return message.reply(result, current)


def _refusal(message: Message, request: Request) -> Response | None:
    """A proxy may go by the headers, so they must say what the body does."""
    meta = message.meta
    if not meta.keys() >= {protocol.VERSION, protocol.CAPABILITIES}:
        text = f"'_meta' needs {protocol.VERSION} and {protocol.CAPABILITIES}."
        return message.error(protocol.INVALID_PARAMS, text, 400)
    mirrored = {"MCP-Protocol-Version": meta[protocol.VERSION], "Mcp-Method": message.method}
    if message.method == "tools/call":
        mirrored["Mcp-Name"] = (message.params or {}).get("name")
    for name, value in mirrored.items():
        with contextlib.suppress(KeyError, ValueError):
            if protocol.header_text(request.headers[name]) == value:
                continue
        return message.error(protocol.HEADER_MISMATCH, f"{name} does not match the body.", 400)
    if (asked := meta[protocol.VERSION]) != protocol.CURRENT:
        data = {"supported": _VERSIONS, "requested": shorten(asked, 100)}
        return message.error(
            protocol.UNSUPPORTED_VERSION, "That revision is not spoken.", 400, data=data
        )
    return None


def _tool(context: RequestContext, crew: CrewInfo) -> JsonObject:
    definition = context.compiled.crews[crew.name]
    needed = [name for name, schema in crew.inputs.items() if "default" not in schema]
    schema = object_of(crew.inputs, [] if crew.any_input else needed)
    task = definition.tasks[crew.tasks[0]].description
    return {
        "name": crew.name,
        "description": crew.description or f"Runs a crew that begins with: {shorten(task, 300)}",
        "inputSchema": schema | {"additionalProperties": crew.any_input},
        "annotations": {
            "readOnlyHint": all(
                t.effect == "read" for t in (definition.tools | definition.functions).values()
            )
        },
    }


async def _call(
    context: RequestContext, message: Message, request: Request, current: bool
) -> Response:
    params = message.params or {}
    name, given = params.get("name"), params.get("arguments") or {}
    if not (isinstance(name, str) and name in context.crews and isinstance(given, dict)):
        return message.error(protocol.INVALID_PARAMS, f"No such tool: {shorten(dumps(name), 100)}")
    try:
        run_id = await context.submit(Submission(crew=name, input=given))
    except (InvalidInput, CrewFrozen, PermissionDenied, Overloaded) as error:
        return message.not_run(error, current)
    if not (run := await unless(request.receive(), _settled(context, run_id))):
        await context.backend.cancel(run_id)
        return Response()  # Its caller has hung up.
    await context.require_unrevoked()
    return message.reply(_result(run), current)


async def _settled(context: RequestContext, run_id: str) -> Run:
    while True:
        try:
            if (run := await context.backend.get(run_id, 60)).status not in ACTIVE:
                return run
        except Unavailable:  # The run goes on, and an error here would invite a second.
            await asyncio.sleep(1)


def _result(run: Run) -> JsonObject:
    done = run.status in ("completed", "degraded")
    texts = [as_text(run.output) if done else _unfinished(run)]
    if warning := caveat(run):
        texts = [warning + _changes(run), *(texts if run.output is not None else ())]
        done = bool(run.reason and run.reason.code == "unchecked")  # Its work may well be whole.
    return {
        "content": [{"type": "text", "text": text} for text in texts],
        "structuredContent": run.model_dump(mode="json"),
        "isError": not done,
    }


def _unfinished(run: Run) -> str:
    """The reader is likely a model, which would otherwise just call again."""
    if run.waiting:
        return f"Run {run.id} is waiting, so do not call again. {run.waiting.message}"
    return f"Run {run.id} {run.status}. {run.reason and run.reason.message}{_changes(run)}"


def _changes(run: Run) -> str:
    made = f" It has already made these changes: {shorten(dumps(run.effects), 2000)}"
    return made if run.effects else ""
