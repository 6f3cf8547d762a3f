"""A chat completion as the event that a run records: calls, an answer, or an unreadable reply."""

from callsheet.base.values import Json, JsonObject, dumps, shorten, storable
from callsheet.contracts import events as e
from callsheet.contracts.messages import Plan
from callsheet.models import formats, prices, thoughts
from callsheet.models.client import BAD_CALL, ModelError, error_in_body
from callsheet.models.prompts.prompt import Prompt
from callsheet.models.replies import parsing
from callsheet.roles.settings import ModelSpec

Proposal = e.CallsProposed | e.AnswerProposed | e.ReplyUnreadable


def unless_failed(completion: Json) -> JsonObject:
    """A gateway may answer 200 before it has heard from the model."""
    match completion:
        case {"choices": [{"error": error, "message": dict(message)}, *_]} if error:
            raise error_in_body(error, begun=bool(parsing.text_of(message)))
        case {"error": error} | {"choices": [{"error": error}, *_]} if error:
            raise error_in_body(error)
    whole: JsonObject = completion
    return whole


def proposal(
    prompt: Prompt,
    plan: Plan,
    model: ModelSpec,
    completion: Json,
    sent: e.SentPrompt,
    body: JsonObject,
) -> Proposal:
    try:
        choice = completion["choices"][0]
        message, ending = dict(choice["message"]), parsing.ending_of(choice)
        usage = dict(completion.get("usage") or {})
    except (LookupError, TypeError, ValueError):
        raise ModelError("model_error", "Its server's answer is no chat completion.", 0) from None
    if ending == "broken":
        detail = dumps(choice["finish_reason"])
        raise ModelError("model_error", "Its server broke off the reply.", 0, detail)
    common = billed(plan, model, completion, usage, body, message)
    common |= {"task": plan.task, "prompt": sent}
    agent, traits = prompt.agent, prompt.traits
    boxed = model.hosted and "tools" not in body  # Its calls and its answer are plain JSON.
    if model.hosted:
        thinking = formats.reasoning_for(traits, model, plan.assignment.kind != "claim").share > 0
        message = formats.as_message(message, traits, thinking, not boxed)
    try:
        if ending == "filtered":
            return e.ReplyUnreadable(text="", problem=parsing.FILTERED, **common)
        if ending == "malformed":
            told = f"{parsing.MALFORMED.message} {completion.get('reason', '')}".strip()
            raise parsing.Unreadable(BAD_CALL, told)
        cut_off = ending == "cut_off"
        tools = {name: each.parameters for name, each in agent.tools.items()}
        read = parsing.read(message, cut_off, agent.contract, bool(tools), boxed, tools)
        thought = thoughts.thought_in(message, model)
        if isinstance(read, parsing.Answer):
            return e.AnswerProposed(answer=read.value, thought=thought, **common)
        storable([call.args for call in read])
        return e.CallsProposed(calls=read, thought=thought, **common)
    except ValueError as error:
        problem = parsing.Unreadable("invalid_call", f"The call cannot be used: {error}.").problem
    except parsing.Unreadable as unreadable:
        problem = unreadable.problem
    text = shorten(parsing.text_of(message).strip(), 2000)
    return e.ReplyUnreadable(text=text, problem=problem, **common)


def billed(
    plan: Plan, model: ModelSpec, completion: Json, usage: JsonObject, body: Json, message: Json
) -> JsonObject:
    """The fields of `Billed`."""
    read = _tokens(usage.get("prompt_tokens"), body)
    written = _tokens(usage.get("completion_tokens"), message)
    return {
        "model": plan.model,
        "real_name": model.real_name,
        "prompt_tokens": read,
        "completion_tokens": written,
        "cached_tokens": min(prices.cached_tokens(usage), read),
        "cost": prices.cost_of(model, completion, read, written),
    }


def _tokens(counted: Json, text: Json) -> int:
    """A server that counts no tokens must not switch the budget off, so they are estimated."""
    return counted if isinstance(counted, int) and counted >= 0 else len(dumps(text)) // 4
