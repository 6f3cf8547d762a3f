"""Chat completion requests, in two dialects: native tool calls, and JSON under a schema."""

from callsheet.contracts import messages as m
from callsheet.contracts.personal import Disguise
from callsheet.contracts.schemas import object_of
from callsheet.contracts.screening import fenced
from callsheet.contracts.values import Json, JsonObject, as_text, dumps, shorten
from callsheet.models.prompts import answer_format, assignment, correction, message, persona, sketch
from callsheet.roles.definition import Definition
from callsheet.roles.settings import ModelSpec
from callsheet.roles.terms import Terms

_TEXT = {"type": "string", "minLength": 1}


def disguised(plan: m.Plan, disguise: Disguise | None) -> m.Plan:
    """Before anything is rendered, since an escape or a quote could hide where a value begins."""
    if not disguise:
        return plan
    ours = {"caller", "definition", "task", "assignment", "model", "tokens_left"}
    return m.Plan.model_validate(dict(plan) | disguise.hide(plan.model_dump(exclude=ours)))


def request(definition: Definition, terms: Terms, plan: m.Plan, model: ModelSpec) -> JsonObject:
    body = (_hosted if model.hosted else _native)(definition, terms, plan)
    # Some servers know this limit only by its newer name, which `params` can ask for.
    limit = "max_completion_tokens" if "max_completion_tokens" in model.params else "max_tokens"
    body |= {"model": model.name or plan.model} | model.params
    body[limit] = min(model.params.get(limit, model.max_tokens), plan.tokens_left)
    if model.temperature is not None or model.hosted:
        body["temperature"] = model.temperature or 0
    return body


def _native(definition: Definition, terms: Terms, plan: m.Plan) -> JsonObject:
    shape = answer_format(terms.contract)
    messages = [
        message("system", persona(terms, plan)),
        message("user", f"{assignment(definition, terms, plan)}\n\n{shape}".strip()),
        *map(_native_turn, plan.turns),
    ]
    tools = [
        {
            "type": "function",
            "function": {"name": name, "description": t.description, "parameters": t.parameters},
        }
        for name, t in terms.tools.items()
    ]
    return {"messages": messages, "tools": tools} if tools else {"messages": messages}


def _call_id(number: int) -> str:
    return f"call{number:05d}"  # Nine letters and digits, which is all that Mistral accepts.


def _native_turn(turn: m.Turn) -> JsonObject:
    if isinstance(turn, m.Responded):
        return message("tool", fenced(turn.response)) | {"tool_call_id": _call_id(turn.call)}
    if not isinstance(turn, m.Called):
        return _plain_turn(turn)
    calls = [
        {
            "id": _call_id(number),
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


def _hosted(definition: Definition, terms: Terms, plan: m.Plan) -> JsonObject:
    """Tools are described in the prompt, since many chat templates ignore `tools`."""
    contract, tools = terms.contract, terms.tools
    system = [persona(terms, plan)]
    if tools:
        system.append("To use a tool, reply with one of these JSON objects, and nothing else:")
        system += [
            f'{{"tool": "{name}", "arguments": {sketch(spec.parameters)}}} {spec.description}'
            for name, spec in tools.items()
        ]
    boxed = bool(tools) and not contract.structured
    system.append('Your final answer is {"answer": string}.' if boxed else answer_format(contract))
    messages = [
        message("system", "\n".join(system).strip()),
        message("user", assignment(definition, terms, plan)),
        *(_hosted_turn(turn, boxed) for turn in plan.turns),
    ]
    if not plan.offer or not (tools or contract.structured):
        return {"messages": messages}
    schema = {"name": "step", "strict": True, "schema": _step_schema(plan.offer, boxed)}
    return {"messages": messages, "response_format": {"type": "json_schema", "json_schema": schema}}


def _hosted_turn(turn: m.Turn, boxed: bool) -> JsonObject:
    if isinstance(turn, m.Called):
        calls = (dumps({"tool": c.tool, "arguments": c.args}) for c in turn.calls.values())
        return message("assistant", "\n".join(calls))
    if isinstance(turn, m.Responded):
        return message("user", f"Result of {_safe_name(turn.tool)}: {fenced(turn.response)}")
    if isinstance(turn, m.Answered) and boxed:
        return message("assistant", dumps({"answer": turn.answer}))
    return _plain_turn(turn)


def _step_schema(offer: m.Offer, boxed: bool) -> Json:
    calls = [
        object_of({"tool": {"enum": [name]}, "arguments": arguments})
        for name, arguments in offer.tools.items()
    ]
    answers = [object_of({"answer": _TEXT})] if boxed and offer.answers else offer.answers
    return {"anyOf": [*calls, *answers]}
