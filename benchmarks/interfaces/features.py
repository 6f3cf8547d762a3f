"""The features. Each has the size that is usual for it, and what that size counts."""

import random
from dataclasses import replace

from benchmarks.interfaces.cases import ASKED, DONE, Case, feature
from benchmarks.interfaces.tools import order
from callsheet.testing import Reply, answer, call

ROOMY = {"budget": {"steps": 1000, "tokens": 10**9}}
END = {"python": "tools.done"}
SERVERS = {}  # The addresses of the MCP server and the API, once they have started.
WORDS = "parcel depot courier invoice kettle warranty return address label customer size shelf"


def prose(words, seed=0):
    chance = random.Random(seed)
    sentences = (" ".join(chance.choices(WORDS.split(), k=10)) for _ in range(words // 10))
    return " ".join(f"{each.capitalize()}." for each in sentences)


def report(size):
    orders = map(order, range(size))
    return " ".join(f"Order {o['order_id']} comes to ${o['total']:.2f}." for o in orders)


def for_each_of(name, size, task):
    listing = {"python": "tools.numbers", "args": {"count": size}}
    return [listing, task | {"for_each": f"context.{name}_0"}]


def using(tool, calls, last=DONE, **case):
    """A role that makes these calls, one in each reply, and then answers."""
    replies = [*(call(tool, **args) for args in calls), answer(last)]
    usual = {"crew": ROOMY, "role": {"tools": [tool]}, "facts": {"tool_calls": len(calls)}}
    return Case(replies=replies, **usual | case)


@feature(1, "task")
def smallest(name, size):
    return Case(facts={"model_calls": 1})


@feature(30, "tasks")
def sequence(name, size, **keys):
    tasks = [{"description": f"Write part {n} of: {{message}}"} | keys for n in range(size)]
    said = f"{prose(100)} {report(1)} {DONE}"
    return using("get_order", [{"number": 0}], said, tasks=tasks, facts={"tool_calls": size})


@feature(20, "tasks")
def parallel(name, size):
    return sequence(name, size, async_execution=True)


@feature(50, "items")
def for_each(name, size):
    tasks = for_each_of(name, size, {"description": "Describe item {item}."})
    return Case(tasks, ROOMY, facts={"model_calls": size})


@feature(6, "steps")
def plan(name, size):
    step = {"agent": f"{name}_worker", "description": "Look into it.", "after": []}
    crew = {"process": "planned", "agents": [step["agent"]], "planning": {"max_steps": size}}
    return Case(
        [{"description": "{message}", "agent": step["agent"]}],
        ROOMY | crew,
        replies=[answer(steps=[step | {"name": f"s{n}"} for n in range(size)])],
        files={f"roles/{name}_worker.yaml": {"role": "Worker"}},
        facts={"model_calls": size + 2},
    )


@feature(10, "delegations")
def delegation(name, size):
    return using(
        "delegate_work_to_coworker",
        [{"coworker": "Worker", "task": f"Look into part {n}."} for n in range(size)],
        crew=ROOMY | {"agents": [f"{name}_worker"]},
        role={"allow_delegation": True},
        files={f"roles/{name}_worker.yaml": {"role": "Worker"}},
        facts={"model_calls": 2 * size + 1},
    )


@feature(10, "crews")
def child_crews(name, size):
    return Case(
        [{"crew": f"{name}_child"}] * size,
        settings={"crews": {f"{name}_child": {"tasks": [f"{name}_child"]}}},
        files={f"contracts/{name}_child.yaml": {"agent": name, "description": "Say so."}},
        facts={"model_calls": size},
    )


@feature(3, "guardrails")
def guardrails(name, size):
    return Case([{"description": "{message}", "guardrails": [{"python": "tools.allow"}] * size}])


@feature(40, "tools")
def many_tools(name, size):
    source = '\n@tool(effect="read")\ndef find_{0}(key: str, limit: int = 5) -> str:\n    "{1}"\n'
    code = "".join(source.format(n, prose(20, n)) + "    return key\n" for n in range(size))
    role = {"tools": [f"find_{n}" for n in range(size)]}
    return using("find_0", [{"key": "a"}], code=code, role=role)


@feature(20, "calls")
def tool_loop(name, size):
    return using("get_order", [{"number": n} for n in range(size)])


@feature(12, "KB")
def large_input(name, size):
    given = {"text": prose(size * 125)}
    return Case([{"description": "Sum up: {text}"}], act=("run", given))


@feature(500, "rows")
def large_result(name, size):
    return using("list_orders", [{"count": size}], f"{report(1)} {DONE}")


@feature(40, "sentences")
def long_answer(name, size):
    return using("list_orders", [{"count": size}], f"{report(size)} {DONE}")


@feature(40, "sentences")
def streaming(name, size):
    return replace(long_answer(name, size), act=("stream",))


@feature(10, "fields")
def evidence(name, size):
    fields = [f"total_{n}" for n in range(size)]
    task = {
        "description": "{message}",
        "output": dict.fromkeys(fields, "number") | {"note": "string"},
        "evidence": {each: f"list_orders[{n}].total" for n, each in enumerate(fields)},
    }
    said = answer(note=DONE, **{each: order(n)["total"] for n, each in enumerate(fields)})
    return using(
        "list_orders", [{"count": size}], said.content, tasks=[task], facts={"evidence": size}
    )


@feature(10, "rules")
def rules(name, size):
    checks = [f"results.list_orders.all(o, o.total > -{n})" for n in range(size)]
    task = {"description": "{message}", "output": {"note": "string"}, "validation_rules": checks}
    return using("list_orders", [{"count": 50}], answer(note=DONE).content, tasks=[task])


@feature(10, "writes")
def writes(name, size):
    def prepare(via):  # A key can be used once, so each user has orders of their own.
        for n in range(size):
            case.replies[n] = call("refund", order_id=f"{via.user}-{n}", amount=5)

    return (case := using("refund", [{}] * size, prepare=prepare, facts={"effects": size}))


@feature(10, "waits")
def approvals(name, size):
    step = {"tool": "pay", "args": {"order_id": "'ORD-' + string(item)", "amount": 250}}
    facts = {"status": "waiting", "waits": size}
    return Case(for_each_of(name, size, step), shows="approv", facts=facts)


@feature(10, "other waits")
def approving(name, size):
    return replace(
        approvals(name, size),
        prepare=lambda via: via.run(),
        act=("approve",),
        facts={"status": "waiting", "waits": size - 1, "effects": 1},
    )


@feature(5, "calls")
def confirmation(name, size):
    calls = [("cancel_order", {"order_id": f"ORD-{n}"}) for n in range(size)]
    return Case(
        role={"tools": ["cancel_order"]},
        replies=[Reply(calls=calls, finish_reason="tool_calls"), answer(DONE)],
        act=("chat", [ASKED, "Yes"]),
        facts={"effects": size},
    )


@feature(10, "turns")
def conversation(name, size):
    messages = [prose(20, n) for n in range(size)]
    return using("get_order", [{"number": 1}], crew={}, act=("chat", messages))


@feature(100, "messages")
def history(name, size):
    earlier = [(("user", "assistant")[n % 2], prose(20, n)) for n in range(size)]
    return Case(act=("continue_from", earlier))


@feature(10, "crews")
def routing(name, size):
    def crew(n):
        route = {"patterns": [f"topic {n}$"]}
        return {"tasks": [f"{name}_0"], "description": prose(10, n), "route": route}

    return Case(
        settings={"crews": {f"{name}_{n}": crew(n) for n in range(size)}},
        tasks=[{"description": "Reply.", "agent": f"{name}_worker"}],
        files={f"roles/{name}_worker.yaml": {"role": "Worker"}},
        replies=[answer(outcome=f"{name}_1")],
        act=("route",),
        facts={"model_calls": 2},
    )


@feature(100, "facts")
def memory(name, size):
    def prepare(via):
        via.remember({f"fact {n}": prose(10, n) for n in range(size)})

    return Case(crew={"memory": True}, prepare=prepare, act=("chat", [prose(10)]))


@feature(100, "pages")
def knowledge(name, size):
    text = "".join(f"# Part {n}\n\n{prose(300, n)}\n\n" for n in range(size))
    return Case(
        role={"knowledge": [f"{name}.md"]},
        files={f"{name}.md": text},
        act=("chat", [prose(10)]),
        facts={"sources": 3},
    )


@feature(2, "photos")
def attachments(name, size):
    photos = [b"\xff\xd8\xff\xe0" + random.Random(n).randbytes(500_000) for n in range(size)]
    inputs = {"photos": {"type": "array", "items": "image"}}
    task = {"description": "Compare {photos}", "inputs": inputs}
    return Case([task], act=("run", {"photos": photos}))


@feature(50, "customers")
def masking(name, size):
    return using("list_customers", [{"count": size}], crew=ROOMY | {"personal_data": True})


@feature(20, "rounds")
def loop(name, size):
    step = {"python": "tools.same", "args": {"value": "round"}}
    rounds = step | {"until": f"output == {size}", "max_rounds": size}
    return Case([rounds, END])


@feature(20, "steps")
def flow(name, size):
    steps = [{"tool": "get_order", "args": {"number": n}} for n in range(size)]
    return Case([*steps, END], facts={"tool_calls": size})


@feature(20, "timers")
def timers(name, size):
    facts = {"status": "waiting", "waits": size}
    return Case(for_each_of(name, size, {"sleep": 86_400}), shows="wait", facts=facts)


@feature(20, "waits")
def events(name, size):
    tasks = [*for_each_of(name, size, {"wait_for": {"event": "paid", "key": "user"}}), END]
    return Case(tasks, prepare=lambda via: via.run(), act=("send_event", "paid"))


@feature(10, "writes")
def undo(name, size):
    back = {"tool": "release", "args": {"number": "output.seat"}}
    step = {"tool": "reserve", "args": {"number": "item"}, "undo": back}
    tasks = [*for_each_of(name, size, step), {"python": "tools.decline"}]
    return Case(tasks, shows="declined", facts={"status": "failed", "undone": size})


@feature(10, "calls")
def mcp(name, size):
    settings = {"toolsets": {name: {"mcp": SERVERS["mcp"], "prefix": "mcp_"}}}
    settings["tools"] = {"mcp_pay": {"effect": "read"}}
    return using("mcp_pay", [{"how": f"way {n}"} for n in range(size)], settings=settings)


@feature(30, "operations")
def openapi(name, size):
    def operation(n):
        query = [{"name": each, "in": "query", "schema": {"type": "string"}} for each in "abc"]
        fields = {each: {"type": "string"} for each in WORDS.split()}
        content = {"application/json": {"schema": {"type": "object", "properties": fields}}}
        about = {"operationId": f"list_{n}", "summary": prose(20, n), "parameters": query}
        return {"get": about | {"responses": {"200": {"description": "", "content": content}}}}

    paths = {f"/things{n}": operation(n) for n in range(size)}
    return using(
        "list_0",
        [{"a": "x"}],
        role={"tools": [name]},
        files={"api.yaml": {"openapi": "3.0.0", "info": {"title": "Shop"}, "paths": paths}},
        settings={"toolsets": {name: {"openapi": "api.yaml", "url": SERVERS["api"]}}},
    )


@feature(10, "tasks")
def crewai(name, size):
    agent = {"role": name, "goal": "Explain", "backstory": "You write.", "llm": "openai/gpt-5-mini"}
    task = {"description": "Explain {message}", "expected_output": "A line.", "agent": "writer"}
    tasks = {f"part_{n}": dict(task) for n in range(size)}
    files = {"config/agents.yaml": {"writer": agent}, "config/tasks.yaml": tasks}
    return Case(files=files, alone=True, facts={"model_calls": size})


@feature(10, "cases")
def evals(name, size):
    return Case(act=("evaluate", size), shows="100%", facts=None)


@feature(50, "rows")
def batch(name, size):
    return Case(act=("batch", size), shows=f"{size} completed", facts=None)


def stored(size, **case):
    """The user already has this many runs."""
    return Case([END], prepare=lambda via: via.batch(size), facts=None, **case)


@feature(20, "runs")
def search(name, size):
    view = "runs?q=please", "tbody tr"
    return stored(size, act=("search", size), shows=f"{size} found", view=view)


@feature(20, "runs")
def usage(name, size):
    return stored(size, act=("usage",), shows=name, view=("usage", "tbody tr"))


@feature(20, "runs")
def erasure(name, size):
    return stored(size, act=("erase",), shows=f"with {size} runs")


def afterwards(name, size, **case):
    return replace(tool_loop(name, size), prepare=lambda via: via.run(), **case)


@feature(20, "calls")
def trace(name, size):
    return afterwards(name, size, act=("trace",), shows=order(size - 1)["order_id"])


@feature(20, "calls")
def verify(name, size):
    return afterwards(name, size, act=("verify",), shows="1 of 1 journals")


@feature(20, "calls")
def replay(name, size):
    return afterwards(name, size, act=("replay",), shows=f"{size} calls were checked")
