"""Chat completion requests: with a server's tool calls, a hosted model's own, or plain JSON."""

import math
from collections.abc import Sequence

from pydantic_core import to_json

from callsheet.base.binary import descriptions_in
from callsheet.base.screening import fenced
from callsheet.base.templates import placeholders
from callsheet.base.values import Json, JsonObject, as_text, digest, dumps, shorten
from callsheet.contracts import messages as m
from callsheet.contracts.built_in import READ_RESULT
from callsheet.contracts.tools import ToolSpec
from callsheet.models.formats import ToolFormat, Traits, reasoning_for
from callsheet.models.prompts.grammars import constraint
from callsheet.models.prompts.window import estimate
from callsheet.models.prompts.wording import (
    answer_format,
    assignment,
    correction,
    message,
    sketch,
    system,
)
from callsheet.models.thoughts import THOUGHT
from callsheet.roles.agents import AgentSpec
from callsheet.roles.definition import Definition
from callsheet.roles.settings import ModelSpec

OPENING = 2  # Messages. Each turn is one more.
FILES = "_files"  # A message's key for the descriptions of its files.
_VERDICT_TOKENS = 4
NOTED = message("assistant", "Noted.")


class Encoded(dict[str, Json]):
    """A message that is encoded once, however often it is sent."""

    def __init__(self, message: JsonObject) -> None:
        super().__init__(message)
        self.encoded = to_json(message)

    def __reduce__(self) -> tuple[type, tuple[JsonObject]]:
        """It travels as a plain dict, since a replica's environment may lack Callsheet."""
        return dict, (dict(self),)


def encode(body: JsonObject) -> bytes:
    if len(messages := body.get("messages", ())) <= OPENING:
        return to_json(body)
    rest = to_json({key: value for key, value in body.items() if key != "messages"})
    return b'{"messages":%b,%b' % (encode_messages(messages), rest[1:])


def encode_messages(messages: Sequence[JsonObject]) -> bytes:
    parts = [each.encoded if type(each) is Encoded else to_json(each) for each in messages]
    return b"[%b]" % b",".join(parts)


def tools_in(agent: AgentSpec, plan: m.Plan, hosted: bool) -> dict[str, ToolSpec]:
    """A hosted model learns of the tools that it finds from the result, so its prefix stays."""
    tools = agent.tools_after(plan.cut)
    if plan.tools is None:
        return _without(tools, plan, hosted)
    # In the role's order, not by rank, so that runs with the same tools share them.
    chosen = [name for name in tools if name in plan.tools]
    listed = [*chosen, *(() if hosted else plan.found), *[READ_RESULT.name] * bool(plan.cut)]
    return _without({name: tools[name] for name in listed}, plan, hosted)


def _without(tools: dict[str, ToolSpec], plan: m.Plan, hosted: bool) -> dict[str, ToolSpec]:
    """A hosted model's grammar leaves out what is down. Servers refuse calls in a history if the
    request has no tools at all.
    """
    if hosted or not plan.down:
        return tools
    left = {name: spec for name, spec in tools.items() if name not in plan.down}
    may_have_called = plan.step or plan.thread or any(isinstance(t, m.Called) for t in plan.turns)
    return tools if may_have_called and not left else left


def request(
    definition: Definition,
    agent: AgentSpec,
    plan: m.Plan,
    model: ModelSpec,
    window: int | None,
    earlier: Sequence[JsonObject],
    traits: Traits,
    thread: Sequence[JsonObject] = (),
) -> JsonObject:
    """`earlier` holds the task's turns that the plan leaves out, and `thread` what precedes it."""
    tools: dict[str, ToolSpec] = {}
    if checking := plan.assignment.kind == "claim":
        asked = [
            message("system", plan.brief["instructions"]),
            message("user", plan.brief["question"]),
        ]
        body: JsonObject = {"messages": asked}
    else:
        work = assignment(definition, agent, plan, window)
        tools = tools_in(agent, plan, model.hosted)
        if model.hosted and not (tools and traits.tools):
            body = _hosted(agent, plan, work, tools)
        else:
            body = _native(agent, plan, work, tools, traits.tools, model)
        body["messages"][1] |= _inputs(definition, agent, plan)
    body["messages"][OPENING:OPENING] = earlier
    body["messages"][1:1] = thread
    body |= model_settings(model, plan.model)
    limit = token_limit(model)
    body[limit] = min(body[limit], plan.tokens_left)
    if checking and model.hosted and not traits.always_reasons:  # Any other may reason first.
        body[limit] = min(body[limit], _VERDICT_TOKENS)
    if window and len(encode(body)) + body[limit] > window:  # Servers count the reply's room too.
        body[limit] = min(body[limit], max(window // 4, window - prompt_size(body)))
    if not model.hosted:
        return body
    reasoning, text = reasoning_for(traits, model, not checking), not agent.contract.structured
    thought = math.ceil(reasoning.share * body[limit])
    if traits.thought or "tools" in body:  # The marks are read by the planner.
        body |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    return body | reasoning.fields | constraint(plan.offer, text, bool(tools), traits, thought)


def token_limit(model: ModelSpec) -> str:
    """Some servers know this limit only by its newer name, which `params` can ask for."""
    return "max_completion_tokens" if "max_completion_tokens" in model.params else "max_tokens"


def model_settings(model: ModelSpec, name: str) -> JsonObject:
    """What every request to the model has."""
    body: JsonObject = {}
    if model.hosted:
        body["temperature"] = 0
    elif model.reasoning:
        body["reasoning_effort"] = "none" if model.reasoning == "off" else model.reasoning
    body |= {"model": model.name or name} | model.params
    body.setdefault(token_limit(model), model.max_tokens)
    return body if model.temperature is None else body | {"temperature": model.temperature}


def alternating(body: JsonObject) -> JsonObject:
    """As it is sent. Many chat templates refuse a user's message after a user's or a tool's."""
    messages: list[JsonObject] = []
    before = None
    for each in body["messages"]:
        if (role := each["role"]) == "user" == before:
            files = [*messages[-1].get(FILES, ()), *each.get(FILES, ())]
            messages[-1] = message(role, f"{messages[-1]['content']}\n\n{each['content']}")
            messages[-1] |= {FILES: files} if files else {}
        else:
            messages += (NOTED, each) if role == "user" and before == "tool" else (each,)
        before = role
    return body | {"messages": messages}


def prompt_size(body: JsonObject) -> int:
    return estimate([body["messages"], body.get("tools")])


def _native(
    agent: AgentSpec,
    plan: m.Plan,
    work: str,
    specs: dict[str, ToolSpec],
    own: ToolFormat | None,
    model: ModelSpec,
) -> JsonObject:
    """With a hosted model's `own` format, its template lists the tools and no server reads them."""
    hint = own.hint if own else ""
    messages = [
        message("system", system(agent, plan, hint, answer_format(agent.contract))),
        message("user", work.strip()),
        *(
            Encoded(_native_turn(turn, own, plan) | _thought(turn, model) | _results(turn, plan))
            for turn in plan.turns
        ),
    ]
    tools = [
        {
            "type": "function",
            "function": {"name": name, "description": t.told, "parameters": t.parameters},
        }
        for name, t in specs.items()
    ]
    if own:
        return {"messages": messages, "tools": tools, "tool_choice": "none"}
    return {"messages": messages, "tools": tools} if tools else {"messages": messages}


def _inputs(definition: Definition, agent: AgentSpec, plan: m.Plan) -> JsonObject:
    """The files that a task's texts name or else those that it declares, and its context's."""
    if plan.assignment.kind in ("judge", "summary") or not descriptions_in(
        [plan.input, plan.context]
    ):
        return {}
    task, role = definition.tasks[plan.assignment.task], agent.role
    names = placeholders(f"{task.description} {task.expected_output} {role.goal} {role.backstory}")
    named = descriptions_in([plan.input.get(name) for name in names])
    own = named or descriptions_in([plan.input.get(name) for name in task.inputs])
    others = [each for each in descriptions_in(plan.context) if each not in own]
    files = _files(own, plan, True) + _files(others, plan, False)
    return {FILES: files} if files else {}


def _results(turn: m.Turn, plan: m.Plan) -> JsonObject:
    found = descriptions_in(turn.response) if isinstance(turn, m.Responded) else []
    return {FILES: _files(found, plan, False)} if found else {}


def _files(found: list[JsonObject], plan: m.Plan, is_input: bool) -> list[JsonObject]:
    """Each is looked for only in the run that names it."""
    return [each | {"run": plan.caller.run_id, "input": is_input} for each in found]


def _thought(turn: m.Turn, model: ModelSpec) -> JsonObject:
    """Another model would refuse it, and has no right to it."""
    thought = turn.thought if isinstance(turn, m.Reasoned) else None
    return {THOUGHT: thought.data} if thought and thought.model == model.identity else {}


def _call_id(number: int, plan: m.Plan) -> str:
    """Nine letters and digits, which is all that Mistral accepts. No two in a thread are alike."""
    return digest(plan.caller.run_id, number)[:9] if plan.thread else f"call{number:05d}"


def _native_turn(turn: m.Turn, own: ToolFormat | None, plan: m.Plan) -> JsonObject:
    if isinstance(turn, m.Responded):
        return message("tool", fenced(turn.response)) | {"tool_call_id": _call_id(turn.call, plan)}
    if not isinstance(turn, m.Called):
        return _plain_turn(turn)
    if own and not own.structured:  # Some templates, and the embedded engine, drop `tool_calls`.
        return message("assistant", own.written((c.tool, c.args) for c in turn.calls.values()))
    calls = [
        {
            "id": _call_id(number, plan),
            "type": "function",
            "function": {"name": _safe_name(call.tool), "arguments": dumps(call.args)},
        }
        for number, call in turn.calls.items()
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _safe_name(name: str) -> str:
    """Servers refuse a history that holds an ill-formed name, even one that their model made."""
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in name[:64])


def _plain_turn(turn: m.Answered | m.Garbled | m.Corrected) -> JsonObject:
    if isinstance(turn, m.Corrected):
        return message("user", correction(turn.problems))
    if isinstance(turn, m.Garbled):
        return message("assistant", shorten(turn.text, 500) or "(no usable reply)")
    return message("assistant", as_text(turn.answer))


def _hosted(agent: AgentSpec, plan: m.Plan, work: str, tools: dict[str, ToolSpec]) -> JsonObject:
    """Tools are described in the prompt, since many chat templates ignore `tools`."""
    contract = agent.contract
    lines = []
    if tools:
        lines.append("To use a tool, reply with one of these JSON objects, and nothing else:")
        lines += [
            f'{{"tool": "{name}", "arguments": {sketch(spec.parameters)}}} {spec.told}'
            for name, spec in tools.items()
        ]
    boxed = bool(tools) and not contract.structured
    lines.append('Your final answer is {"answer": string}.' if boxed else answer_format(contract))
    messages = [
        message("system", system(agent, plan, *lines)),
        message("user", work),
        *(Encoded(_hosted_turn(turn, boxed) | _results(turn, plan)) for turn in plan.turns),
    ]
    return {"messages": messages}


def _hosted_turn(turn: m.Turn, boxed: bool) -> JsonObject:
    if isinstance(turn, m.Called):
        calls = (dumps({"tool": c.tool, "arguments": c.args}) for c in turn.calls.values())
        return message("assistant", "\n".join(calls))
    if isinstance(turn, m.Responded):
        return message("user", f"Result of {_safe_name(turn.tool)}: {fenced(turn.response)}")
    if isinstance(turn, m.Answered) and boxed:
        return message("assistant", dumps({"answer": turn.answer}))
    return _plain_turn(turn)
