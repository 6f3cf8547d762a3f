"""From OpenAI's chat messages to the library's, and from its response to a chat completion."""

from pydantic import TypeAdapter
from pydantic_ai import messages as p
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json

from callsheet.base.values import JsonObject, as_text, dumps
from callsheet.models.thoughts import THOUGHT

_Part = p.ThinkingPart | p.TextPart | p.ToolCallPart
_parts: TypeAdapter[list[p.ModelResponsePart]] = TypeAdapter(list[p.ModelResponsePart])


def parameters_of(body: JsonObject) -> ModelRequestParameters:
    """No schema is strict. A provider would refuse some, and the runtime checks every call."""
    return ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=each["name"],
                description=each["description"] or each["name"],
                parameters_json_schema=each["parameters"],
                strict=False,
            )
            for each in (tool["function"] for tool in body.get("tools", ()))
        ]
    )


def history_of(body: JsonObject, provider: str) -> list[p.ModelMessage]:
    """Some providers refuse earlier calls when no tool is on offer, so those are then text."""
    history: list[p.ModelMessage] = []
    calls: dict[str, p.ToolCallPart] = {}
    for message in body["messages"]:
        if message["role"] == "assistant":
            parts = _said(message, calls) if "tools" in body else _as_text(message)
            own = provider if THOUGHT in message else None
            history.append(p.ModelResponse(parts, provider_name=own))
        elif history and isinstance(last := history[-1], p.ModelRequest):
            last.parts = [*last.parts, _told(message, calls)]
        else:
            history.append(p.ModelRequest([_told(message, calls)]))
    return history


def _as_text(message: JsonObject) -> list[p.ModelResponsePart]:
    made = [each["function"] for each in message.get("tool_calls", ())]
    return [p.TextPart(f"I called: {dumps(made)}")] if made else _said(message, {})


def _said(message: JsonObject, calls: dict[str, p.ToolCallPart]) -> list[p.ModelResponsePart]:
    """A reply with reasoning goes back as it came. `calls` gains its calls, by our ids."""
    ours = message.get("tool_calls", [])
    thought = from_json(message.get(THOUGHT, "{}"))
    parts = _parts.validate_python(thought) if isinstance(thought, list) else []
    theirs = [each for each in parts if isinstance(each, p.ToolCallPart)]
    if not parts or len(theirs) != len(ours):
        theirs = [
            p.ToolCallPart(each["function"]["name"], each["function"]["arguments"], each["id"])
            for each in ours
        ]
        parts = [*theirs] or [p.TextPart(message["content"] or "(no reply)")]
    calls |= {each["id"]: call for each, call in zip(ours, theirs, strict=True)}
    return parts


def _told(message: JsonObject, calls: dict[str, p.ToolCallPart]) -> p.ModelRequestPart:
    if message["role"] == "system":
        return p.SystemPromptPart(message["content"])
    given = message["content"]
    content = given if isinstance(given, str) else [_content(each) for each in given]
    if call := calls.get(message.get("tool_call_id", "")):
        return p.ToolReturnPart(call.tool_name, content, call.tool_call_id)
    return p.UserPromptPart(content)


def _content(part: JsonObject) -> str | p.BinaryContent:
    if part["type"] == "text":
        return str(part["text"])
    url = part["image_url"]["url"] if part["type"] == "image_url" else part["file"]["file_data"]
    return p.BinaryContent.from_data_uri(url)


def completion_of(response: p.ModelResponse, unfinished: str) -> JsonObject:
    """`unfinished` is what it means that the provider has given no reason for its end."""
    parts = [each for each in response.parts if isinstance(each, _Part)]
    message: JsonObject = {"content": "".join(x.content for x in parts if type(x) is p.TextPart)}
    calls = [
        {
            "index": index,
            "function": {"name": each.tool_name, "arguments": as_text(each.args or "{}")},
        }
        for index, each in enumerate(parts)
        if isinstance(each, p.ToolCallPart)
    ]
    message |= {"tool_calls": calls} if calls else {}
    if any(isinstance(each, p.ThinkingPart) or each.provider_details for each in parts):
        kept: list[p.ModelResponsePart] = [x for x in parts if not _is_blank(x)]
        message[THOUGHT] = _parts.dump_json(kept, exclude_none=True).decode()
    details, used = response.provider_details or {}, response.usage
    own, reason = str(details.get("finish_reason") or ""), str(response.finish_reason or "")
    if not own and reason in ("", "error"):
        reason = unfinished
    elif not reason or "malformed" in own.lower():
        reason = own
    usage = {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": used.cache_read_tokens,
            "cache_write_tokens": used.cache_write_tokens,
        },
        "cost": details.get("cost"),
    }
    return {
        "model": response.model_name,
        "choices": [{"message": message, "finish_reason": reason}],
        "usage": usage if used.input_tokens else {},
    }


def _is_blank(part: _Part) -> bool:
    """Anthropic sends text blocks that it would refuse to be sent."""
    return isinstance(part, p.TextPart) and not (part.content.strip() or part.provider_details)


def text_added(event: p.ModelResponseStreamEvent) -> str:
    if isinstance(event, p.PartStartEvent) and isinstance(event.part, p.TextPart):
        return event.part.content
    if isinstance(event, p.PartDeltaEvent) and isinstance(event.delta, p.TextPartDelta):
        return event.delta.content_delta
    return ""
