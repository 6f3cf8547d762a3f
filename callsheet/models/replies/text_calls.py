"""Calls that a model has left in its text, where its server has no parser for their format.

A call is read only if it is whole and cannot be meant otherwise. Any other is corrected.
"""

import ast
import contextlib
import json
import re
from collections.abc import Iterator, Mapping

from callsheet.base.schemas import typed
from callsheet.base.values import Json, JsonObject, storable

Tools = Mapping[str, JsonObject]
"""The parameters of a role's tools, by name."""

_NAME = r"[A-Za-z_][A-Za-z0-9_.-]{0,127}+"
_TAG = r"(?:<[/|｜A-Za-z][^<>\n]{0,160}+>|\[(?:TOOL_CALLS|ARGS)\]|\]<\]minimax\[>\[)"
_PREFIX = r"(?:｜DSML｜ ?|\w{1,12}[:|])?"
_TAGS = re.compile(rf"{_TAG}(?:\s*+{_TAG})*+")
_CALL_TAG = re.compile(
    r"(?i)tool.?(?:call|request|use)|tools_prefix|function.?call|invoke_tool|role_sep|DSML"
    r"|action_start|start_action|python_(?:tag|start)"
)
_CLOSING_TAG = re.compile(r"(?i)^</|(?<![a-z])end(?![a-z])|^<\w+\|>")
_PAYLOAD = re.compile(
    rf"\s*+(?:```|\{{\s*+(?:[\"'}}]|\Z)|\[\s*+(?:\{{|\Z|{_NAME}\()"
    rf"|(?:call:)?{_NAME}(?::\d+)?(?:[(<\[]|\s*\{{))"
)
_NO_SENTENCE = re.compile(r"[ \t]*(?:\n|\Z)|[A-Za-z_]")
_WHOLE_MARK = re.compile(
    rf"to=functions\.{_NAME}[^{{\n]{{0,80}}+\s*\{{|functools\[\s*\{{|<\|open\|>\s*call tool=\""
    rf"|(?:<call>|(?<!\S)call:){_NAME}\{{|^Action: *{_NAME} *\nAction Input:",
    re.M,
)
_SYNTAX = re.compile(r"[<\[{(]|Action Input:")  # A call in any format has some of this.
_INLINE_CODE = re.compile(r"(?<!`)`[^`\n]+`(?!`)")
_FENCED = re.compile(r"(?<=```).*?```", re.S)

_SKIPPED = re.compile(rf"\s+|{_TAG}|```(?:json)?|functools(?=\[)")
_BETWEEN = re.compile(r"[\s,;]*")
_NAME_THEN_JSON = re.compile(
    rf"(?:function<｜tool▁sep｜>|(?:to=)?functions\.)?({_NAME})(?::\d+)?"
    rf"(?:\s|\[CALL_ID\]\w+|{_TAG}|json|commentary|```)*+(?=\{{)"
)
_ELEMENT = re.compile(rf"<{_PREFIX}(?:function|invoke)(?:=| ?name=)[\"']?({_NAME})[\"']?>\s*")
_KEYED = re.compile(
    rf"({_NAME})\s*(?:<tool_sep[^<>]*>\s*)?(?=<{_PREFIX}arg_key|</{_PREFIX}tool_call)"
)
_PARAMETER = re.compile(
    rf"<{_PREFIX}param(?:eter)?(?:=| ?name=)[\"']?([^<>\"'\s]+)[^<>]*>(.*?)"
    rf"</{_PREFIX}param(?:eter)?>\s*"
    rf"|<{_PREFIX}arg_key[^<>]*>([^<>]+)<[^<>]+>\s*<{_PREFIX}arg_value[^<>]*>(.*?)"
    rf"</{_PREFIX}arg_value[^<>]*>\s*",
    re.S,
)
_UNCLOSED = re.compile(rf"<{_PREFIX}(?:param(?:eter)?[= ]|arg_key)|<!\[CDATA")
_ELEMENT_END = re.compile(rf"</{_PREFIX}(?:function|invoke|tool_call)[^<>]*>")
_PYTHON = re.compile(rf"(?:\[\s*)?({_NAME})\(")
_PYTHON_END = re.compile(r"<\|(?:\w+_end|eo[mt]_id)\|>|</\w+_calls?>|\Z")
_PYTHON_WITHIN = re.compile(
    rf"\[\s*+({_NAME})\((?:\s*\w+\s*=|\))|^[ \t]*({_NAME})\((?:\w+ *=.*)?\)[ \t]*$", re.M
)
_NAME_KEYS, _ARGUMENT_KEYS = ("name", "tool", "tool_name"), ("arguments", "parameters", "args")
_OTHER_KEYS = {"id", "type", "tool_call_id", "index"}
_JSON_NAME = re.compile(rf"[\"'](?:name|tool|tool_name|function)[\"']\s*:\s*[\"']({_NAME})[\"']")
_JSON_ARGUMENTS = re.compile(r"[\"'](?:arguments|parameters|args)[\"']\s*:")
_REACT = re.compile(rf"^Action: *({_NAME}) *\nAction Input:\s*+(?:```(?:json)?\s*+)?(?=\{{)", re.M)
_INTENT = re.compile(r"(?i)\b(?:I will|I['’]ll|I(?: a|['’])m going to|let me|I need to|calling)\b")
_OFFER = re.compile(
    r"(?i)\?|n['’]t\b|\b(?:if|once|when|after|unless|until|would|could|not|never|know|example"
    r"|show|explain|like|confirm\w*|approv\w*)\b"
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_decode = json.JSONDecoder().raw_decode


def calls_in_json(value: Json, tools: Tools) -> list[JsonObject]:
    """For a reply that is one JSON value. It is an answer unless it names the role's tools."""
    try:
        calls = _of_json(value)
    except ValueError:
        return []
    return calls if any(each["name"] in tools for each in calls) else []


def calls_in_text(text: str, tools: Tools, has_tools: bool) -> list[JsonObject]:
    """The calls, each with `name` and `arguments`. Raises ValueError if one cannot be read."""
    if not _SYNTAX.search(text):
        return []
    shown = _INLINE_CODE.sub(lambda code: "·" * len(code[0]), text)
    prose = _FENCED.sub(lambda code: "·" * len(code[0]), shown)
    marks = sorted(_marks(prose, tools))
    try:
        if announced := _announced(text, marks, tools):
            return announced
        if marks and (has_tools or not marks[0][0]):
            return _marked(text, marks, tools)
        return _unmarked(text, shown, tools) if tools else []
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(error) from None


def _announced(text: str, marks: list[tuple[int, int]], tools: Tools) -> list[JsonObject]:
    """A reply that ends in its one ReAct action, or in a block that it says it is calling."""
    calls: list[JsonObject] = []
    with contextlib.suppress(ValueError):
        if len(marks) == 1 and (action := _REACT.match(text, marks[0][0])):
            arguments, end = _decode(text, action.end())
            if text[end:].strip() in ("", "```"):
                calls = [{"name": action[1], "arguments": storable(arguments)}]
        elif not marks and len(parts := text.split("```")) == 3 and not parts[2].strip():
            meant = _INTENT.search(parts[0]) and not _OFFER.search(parts[0])
            calls = _of_json(storable(json.loads(parts[1].removeprefix("json")))) if meant else []
    return calls if all(each["name"] in tools for each in calls) else []


def _marks(text: str, tools: Tools) -> Iterator[tuple[int, int]]:
    """Where a call begins. A tag that a sentence only speaks of has no call behind it."""
    yield from (mark.span() for mark in _WHOLE_MARK.finditer(text))
    closed = max((end.start() for end in _ELEMENT_END.finditer(text)), default=-1)
    for run in _TAGS.finditer(text):
        tags, element = re.findall(_TAG, run[0]), _ELEMENT.search(run[0])
        opens = any(_CALL_TAG.search(tag) and not _CLOSING_TAG.search(tag) for tag in tags)
        starts_line = text[max(0, run.start() - 1) : run.start()] in ("", "\n")
        if (element and tags[1:] and (element[1] in tools or closed > run.start())) or (
            (opens or element)
            and (
                _PAYLOAD.match(text, run.end())
                or (starts_line and _NO_SENTENCE.match(text, run.end()))
            )
        ):
            yield run.span()


def _marked(text: str, marks: list[tuple[int, int]], tools: Tools) -> list[JsonObject]:
    calls, at = [], 0
    for start, end in marks:
        if end > at:
            found, at = _read(text, max(start, at), tools)
            calls += found
            while element := _ELEMENT.match(text, _after(text, at)):
                found, at = _of_element(text, element, tools)
                calls += found
    return calls


def _after(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def _read(text: str, at: int, tools: Tools) -> tuple[list[JsonObject], int]:
    """The calls behind one mark, and where they end."""
    while not (element := _ELEMENT.match(text, at)) and (skipped := _SKIPPED.match(text, at)):
        at = skipped.end()
    if element := element or _KEYED.match(text, at):
        return _of_element(text, element, tools)
    if named := _NAME_THEN_JSON.match(text, at):
        arguments, at = _decode(text, named.end())
        return [{"name": named[1], "arguments": storable(arguments)}], at
    if _PYTHON.match(text, at) and (end := _PYTHON_END.search(text, at)):
        return _of_python(text[at : end.start()]), end.end()
    return _of_values(text, at)


def _unmarked(text: str, shown: str, tools: Tools) -> list[JsonObject]:
    """Amid other words, a call may be an offer or an example. So it is never run."""
    python = [a or b for a, b in _PYTHON_WITHIN.findall(shown)]
    named = _JSON_NAME.findall(shown) if _JSON_ARGUMENTS.search(shown) else []
    if (first := _PYTHON.match(text)) and first[1] in tools:
        if text[0] == "[" or first[1] in python or text.endswith("\n)"):
            return _of_python(text)
    elif text[0] in "{[" and tools.keys() & named:
        calls, end = _of_values(text, 0)
        if _after(text, end) == len(text):
            return calls
    quoted = re.findall(_NAME, shown) if any(_marks(shown, tools)) else []
    if tools.keys() & {*python, *named, *quoted}:
        raise ValueError("It stands amid other words.")
    return []


def _of_values(text: str, at: int) -> tuple[list[JsonObject], int]:
    calls: list[JsonObject] = []
    while True:
        value, end = _decode(text, at)
        calls += _of_json(storable(value))
        if not text.startswith("{", at := _after(text, end)):
            return calls, end


def _of_json(value: Json) -> list[JsonObject]:
    match value:
        case [_, *_]:
            return [call for each in value for call in _of_json(each)]
        case {"tool_calls": list(inner)} | {"function": dict(inner)} | {"function_call": inner}:
            return _of_json(inner)
        case dict():
            name = next((value[key] for key in _NAME_KEYS if key in value), value.get("function"))
            given = [value[key] for key in _ARGUMENT_KEYS if key in value]
            bare = len(value.keys() - _OTHER_KEYS) == 1
            if isinstance(name, str) and (given or bare):
                return [{"name": name, "arguments": given[0] if given else {}}]
    raise ValueError("It is no call.")


def _of_element(text: str, head: re.Match[str], tools: Tools) -> tuple[list[JsonObject], int]:
    """XML has no types, so the tool's schema says whether 007 is a text."""
    name, at, arguments = head[1], head.end(), dict[str, Json]()
    if text.startswith("{", at):
        arguments, at = _decode(text, at)
        return [{"name": name, "arguments": storable(arguments)}], at
    schemas = tools.get(name, {}).get("properties", {})
    while parameter := _PARAMETER.match(text, at):
        key, value = parameter.group(1, 2) if parameter[1] else parameter.group(3, 4)
        if _UNCLOSED.search(value):
            break
        schema = schemas.get(key := key.strip())
        value = value.removeprefix("\n").removesuffix("\n")
        arguments[key] = typed(value, schema) if isinstance(schema, dict) else value
        at = parameter.end()
    if not (end := _ELEMENT_END.match(text, at)):
        raise ValueError("It is not closed.")
    return [{"name": name, "arguments": arguments}], end.end()


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node


def _of_python(text: str) -> list[JsonObject]:
    calls = []
    for line in ast.parse(text.strip()).body:
        value = line.value if isinstance(line, ast.Expr) else None
        for call in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(call, ast.Call) or call.args or not all(k.arg for k in call.keywords):
                raise ValueError("Its arguments have no names.")
            given = {k.arg: ast.literal_eval(_JsonNames().visit(k.value)) for k in call.keywords}
            arguments = storable(json.loads(json.dumps(given)))
            calls.append({"name": ast.unparse(call.func), "arguments": arguments})
    return calls
