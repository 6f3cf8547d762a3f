"""A design as the project that its author would write. The tools act on `Outside.now`."""

import inspect
from datetime import datetime
from functools import lru_cache

from pydantic import create_model

from callsheet import Partial, Role, Task, ToolContext, tool
from tests.desk import HOSTED, MODELS, project_of
from tests.simulation.policy.outside import Act, Outside


def _tool(name, arguments, work, result=None, **options):
    async def function(ctx, **args):
        value = await work(ctx, *(args[each] for each in arguments))
        return result(**value) if result and not isinstance(value, Partial) else value

    hints = arguments | {"ctx": ToolContext}
    function.__name__, function.__doc__ = name, f"{name.replace('_', ' ').capitalize()}."
    function.__annotations__ = hints | ({"return": result | Partial} if result else {})
    function.__signature__ = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in hints]
    )
    return tool(function, timeout=5, **options)


def _writer(action):
    return lambda ctx, target, words="": Outside.now.write(ctx, Act(action, target, None, words))


def _rules(design, subject):
    domain = design.domain
    found, amount = f"results.{domain.look}", f"args.{domain.amount}"
    limits = {
        "left": f"{amount} <= {found}.{domain.left}",
        "let": f"{amount} <= most",
        "difference": f"{amount} <= {found}.granted - {found}.used",
        "lines": f"{amount} <= {found}.lines.map(l, l.qty * l.price).sum() - {found}.used",
    }
    return [
        *[f"args.{domain.id} == input.{subject}"] * (design.own and design.shape != "two"),
        *[limits.get(design.limit)] * bool(design.limit),
        *[f"{found}.claimed_at <= {found}.due_at"] * design.deadline,
        *["!said.exists(s, s.contains('chargeback'))"] * design.said,
    ]


def _look_and_pay(design):
    domain, (given, returned) = design.domain, design.money
    key = int if domain.id == "account_number" else str
    record = receipt = None
    if design.typed:
        line = create_model("Line", qty=int, price=returned)
        fields = {domain.id: key, domain.left: returned, "granted": returned, "used": returned}
        fields |= {"lines": list[line], "claimed_at": datetime, "due_at": datetime}
        record = create_model("Record", **fields, status=str, email=str, disputes=list[str])
        receipt = create_model("Receipt", **{domain.receipt: str, domain.amount: returned})

    async def find(ctx):
        return await Outside.now.find(ctx)

    subject = "item" if design.shape == "each" else domain.id
    options = {"requires": _rules(design, subject)}
    options |= {"once_per": [domain.id]} if design.once_per else {}
    options |= {"lock_on": [domain.id]} if design.lock else {}
    options |= {"reconcile": find} if design.reconcile else {}
    options |= {"on_error": "report"} if design.report_errors else {}
    if design.limit == "let":
        options["let"] = {"found": f"results.{domain.look}", "most": "found.granted - found.used"}
    if design.approval:
        options["approval_when"] = f"args.{domain.amount} > {domain.threshold}"
    if design.confirm:
        large = f"args.{domain.amount} > {domain.threshold // 10}"
        options["confirm"] = design.confirm == "all" or large
    if design.confirm_text:
        left = f"{{results.{domain.look}.{domain.left}}}"
        options["confirm_text"] = f"Settle {{{domain.amount}}} of {left} left on {{{domain.id}}}?"
    pinned = {"requires": [f"args.{design.look_by} == input.{subject}"]} if design.strict else {}
    return [
        _tool(
            domain.look,
            {design.look_by: key},
            lambda _, target: Outside.now.look(target),
            record,
            effect="read",
            **pinned,
        ),
        _tool(
            domain.pay,
            {domain.id: key, domain.amount: given, domain.words: str},
            lambda ctx, *values: Outside.now.write(ctx, Act("pay", *values)),
            receipt,
            **options,
        ),
    ]


def signatures(design):
    """For each action, its tool and that tool's arguments."""
    domain = design.domain
    return {
        "look": (domain.look, design.look_by),
        "pay": (domain.pay, domain.id, domain.amount, domain.words),
        "cancel": (f"cancel_{domain.thing}", domain.id, "reason"),
        "address": ("set_address", domain.id, "address"),
        "add": ("add_item", domain.id, "item"),
        "tag": ("mark_seen", domain.id),
        "email": ("send_email", "to", "body"),
        "file": ("write_file", "path", "content"),
        "search": ("search", "query"),
        "open": ("read_file", "path"),
        "test": ("run_tests",),
    }


def _plain_tools(design, *actions):
    for action in actions:
        name, *arguments = signatures(design)[action]
        hints = {each: int if each == "account_number" else str for each in arguments}
        if action in ("search", "open", "test"):
            options = {} if action == "search" and not design.typed else {"effect": "read"}
            yield _tool(
                name, hints, lambda _, *args, a=action: getattr(Outside.now, a)(*args), **options
            )
        elif action == "tag" or (design.idempotent and action in ("address", "file")):
            yield _tool(name, hints, _writer(action), effect="idempotent")
        else:
            on_error = "report" if design.report_errors else "wait"
            yield _tool(name, hints, _writer(action), on_error=on_error)


def _paying_contract(design):
    if not design.contract:
        return {}
    domain, words = design.domain, {} if design.strict else {"message": "string"}
    told = {"output": words}
    outcomes = {"not_found": {"refusal": f"{domain.look}.not_found", **told}}
    if design.once_per:
        outcomes["already"] = {"refusal": f"{domain.pay}.already_done", **told}
    if design.approval:
        outcomes["declined"] = {"refusal": f"{domain.pay}.rejected", **told}
    if design.way_out:
        outcomes["not_eligible"] = told
    return {
        "output": {"reference": "string", "sum": "number", **words},
        "evidence": {
            "reference": f"{domain.pay}.{domain.receipt}",
            "sum": f"{domain.pay}.{domain.amount}",
        },
        "outcomes": outcomes,
    }


def _task(name, role, about, inputs, **contract):
    """The model knows a task by the words that its description starts with."""
    description = f"Step {name}: {about} The request: {{request}}"
    inputs = {"request": "string"} | inputs
    return Task(name=name, agent=role, description=description, inputs=inputs, **contract)


def _tasks(design):
    domain, (look, pay) = design.domain, _look_and_pay(design)
    key = "integer" if domain.id == "account_number" else "string"
    about, inputs = f"Settle the {domain.thing} {{{domain.id}}}.", {domain.id: key}
    contract = _paying_contract(design)

    def role(*tools, also=(), **more):
        return Role("Clerk", tools=[*tools, *_plain_tools(design, *also)], **more)

    match design.shape:
        case "single" | "managed":
            return [_task("settle", role(look, pay, also=["email"]), about, inputs, **contract)]
        case "routed":
            about = f"Step settle: {about} The sum: {{asked}}"
            inputs |= {"asked": "integer" if domain.unit == 1 else "number"}
            clerk = role(look, pay)
            return [Task(name="settle", agent=clerk, description=about, inputs=inputs, **contract)]
        case "reply":
            return [
                _task("settle", role(look, pay), about, inputs, **contract),
                _task("reply", Role("Writer"), "Tell the customer.", {}),
            ]
        case "two":
            clerk = role(look, pay)
            return [
                _task("settle", clerk, about, inputs, **contract),
                _task("other", clerk, "Settle {other_id} too.", {"other_id": key}, **contract),
            ]
        case "each":
            clerk, listed = role(look, pay, also=["tag"]), {"type": "array", "items": {"type": key}}
            about = "{item} is to be settled."
            return [_task("each", clerk, about, {"ids": listed}, for_each="input.ids", **contract)]
        case "status":
            outcomes = {
                "not_found": {"refusal": f"{domain.look}.not_found"},
                "undisputed": {"validation_rules": [f"size(results.{domain.look}.disputes) == 0"]},
            }
            contract = {"output": {"status": "string"}, "outcomes": outcomes}
            contract["evidence"] = {"status": f"{domain.look}.status"}
            return [_task("status", role(look, also=["cancel"]), about, inputs, **contract)]
        case "desk" if design.handoffs:
            cashier = Role("Cashier", tools=[look, pay], handoffs=["clerk"])
            clerk = role(look, also=["cancel", "address", "add", "email"], handoffs=[cashier])
            return [_task("help", clerk, "Help the customer.", {})]
        case "desk":
            clerk = role(look, pay, also=["cancel", "address", "add", "email"])
            return [_task("help", clerk, "Help the customer.", {})]
        case "research":
            contract = {"output": {"source": "string", "message": "string"}}
            contract["evidence"] = {"source": "search.source"}
            tied = contract if design.contract and design.typed else {}
            clerk = role(also=["search", "file", "email"])
            return [_task("help", clerk, "Look into {query}.", {"query": "string"}, **tied)]
        case "files":
            return [_task("help", role(also=["open", "file", "test"]), "Work on the code.", {})]


@lru_cache(64)
def compiled_of(design):
    crew = {"process": "hierarchical"} if design.shape == "managed" else {}
    return project_of(*_tasks(design), models=HOSTED if design.hosted else MODELS, **crew).compiled
