"""Where one read or one answer is the only move that can matter, no model is asked."""

import pytest

from callsheet import Crew, Project, Role, Task, ToolError, tool
from callsheet.engine.narration import lines_for
from callsheet.testing import answer, call
from tests.desk import HOSTED, MODELS, events, one_task

PINNED = ["args.item == input.item"]
CHECK, TELL = call("check_stock", item="mug"), call("tell_purchasing", item="mug", note="Low")
STOCK = {"output": {"count": "integer"}, "evidence": {"count": "check_stock.count"}}
TOLD = {"output": {"ticket": "string"}, "evidence": {"ticket": "tell_purchasing.ticket"}}
MUG = {"item": "mug"}


class Depot:
    def __init__(self, count=3):
        self.count, self.reads, self.notes = count, 0, []

    def check(self, requires=PINNED, **options):
        @tool(effect="read", requires=requires, retries=0, **options)
        def check_stock(item: str) -> dict:
            self.reads += 1
            if isinstance(self.count, Exception):
                raise self.count
            return {"count": self.count}

        return check_stock

    def tell(self, *requires):
        @tool(requires=requires)
        def tell_purchasing(item: str, note: str) -> dict:
            self.notes.append(note)
            return {"ticket": "T-1"}

        return tell_purchasing


def stock(*tools, **contract):
    text = "Check the stock of {item}, and tell purchasing if it is low."
    return one_task(*tools, description=text, **contract)


def forced(runtime, run):
    return [e.event.type for e in runtime.trace(run.id) if e.event.type.endswith("_forced")]


@pytest.mark.parametrize("models", [MODELS, HOSTED])
def test_a_lookup_needs_no_model_and_the_trace_says_so(start, models):
    runtime = start(stock(Depot().check(), models=models, **STOCK), skip_forced=True)
    run = runtime.run(input=MUG)
    assert (run.status, run.output, run.usage.model_calls) == ("completed", {"count": 3}, 0)
    assert run.tasks[0].evidence["count"].tool == "check_stock"
    lines = [line for entry in runtime.trace(run.id) for line in lines_for(entry.event, False)]
    assert [text for label, _, text in lines if label == "forced"] == [
        'check_stock(item="mug"), the only move, so no model was asked',
        'the answer {"count":3}, the only move, so no model was asked',
    ]


def test_a_scripted_model_is_asked_for_every_step(start):
    runtime = start(stock(Depot().check(), **STOCK), answer(count=99), CHECK, answer(count=3))
    run = runtime.run(input=MUG)
    assert (run.output, run.usage.model_calls, forced(runtime, run)) == ({"count": 3}, 3, [])


@pytest.mark.parametrize(("skip", "calls"), [(False, 2), (True, 0)])
def test_so_is_it_in_a_crew_that_another_runs(start, skip, calls):
    keeper = Role("Keeper", tools=[Depot().check()])
    count = Task(name="count", agent=keeper, description="Count {item}.", **STOCK)
    outer = Task(name="ask", crew="counting", args={"item": "'mug'"})
    project = Project(models=MODELS, crews={"main": Crew([outer]), "counting": Crew([count])})
    run = start(project, CHECK, answer(count=3), skip_forced=skip).run("main")
    assert (run.output, run.usage.model_calls) == ({"count": 3}, calls)


def test_a_real_server_is_not_asked(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {"default": {"url": server.url, "name": "m"}}
    project = stock(Depot().check(), models=models, **STOCK)
    with project:
        assert (project.run(input=MUG).output, server.requests) == ({"count": 3}, [])


def test_nothing_is_forced_while_a_write_is_on_offer(start):
    depot = Depot()
    project = stock(depot.check(), depot.tell(), **STOCK)
    runtime = start(project, CHECK, TELL, answer(count=3), skip_forced=True)
    run = runtime.run(input=MUG)
    assert (run.status, forced(runtime, run), depot.notes) == ("completed", [], ["Low"])


@pytest.mark.parametrize(("count", "calls"), [(3, 1), (50, 0)])
def test_the_model_decides_only_on_the_write(start, count, calls):
    depot = Depot(count)
    outcomes = {"told": TOLD, "enough": {}}
    tools = depot.check(), depot.tell("results.check_stock.count < 10")
    if not calls:  # `enough` needs no proof, so it is on offer from the start, beside the read.
        runtime = start(stock(*tools, outcomes=outcomes), CHECK, skip_forced=True)
        run = runtime.run(input=MUG)
        assert (run.output, forced(runtime, run)) == ({"outcome": "enough"}, ["answer_forced"])
    outcomes["enough"] = {"validation_rules": ["results.check_stock.count >= 10"]}
    runtime = start(stock(*tools, outcomes=outcomes), TELL, skip_forced=True)
    run = runtime.run(input=MUG)
    assert (run.output["outcome"], run.usage.model_calls) == (["enough", "told"][calls], calls)
    assert (forced(runtime, run), len(depot.notes)) == (["read_forced", "answer_forced"], calls)
    for request in runtime.model.requests:  # It sees the forced read as a call of its own.
        assert [each["role"] for each in request["messages"][2:]] == ["assistant", "tool"]


def test_a_write_with_one_possible_call_is_still_the_models_to_make(start):
    depot = Depot()
    write = depot.tell(*PINNED, "args.note == 'Low'")
    stop = call("stop_without_acting", reason="Nobody asked for it.")
    run = start(stock(write, **TOLD), stop, skip_forced=True).run(input=MUG)
    assert (run.usage.model_calls, depot.notes) == (1, [])


def test_a_read_that_the_answer_rests_on_can_matter_after_a_write(start):
    depot = Depot()
    both = {key: STOCK[key] | TOLD[key] for key in STOCK}
    project = stock(depot.check(), depot.tell("results.check_stock.count < 10"), **both)
    runtime = start(project, TELL, answer(count=3, ticket="T-1"), skip_forced=True)
    run = runtime.run(input=MUG)
    assert (run.status, forced(runtime, run)) == ("completed", ["read_forced"])


def test_a_read_that_opens_the_way_to_another_write_can_matter(start):
    depot, ordered = Depot(), []

    @tool(requires=["results.check_stock.count < 10"])
    def reorder(item: str) -> dict:
        ordered.append(item)
        return {}

    project = stock(depot.check(), depot.tell(), reorder, **TOLD)
    lines = TELL, CHECK, call("reorder", item="mug"), answer(ticket="T-1")
    run = start(project, *lines, skip_forced=True).run(input=MUG)
    assert (run.status, ordered) == ("completed", ["mug"])


@pytest.mark.parametrize(
    ("options", "contract", "said", "expected"),
    [
        ({"requires": []}, STOCK, {"count": 3}, []),
        (
            {},
            STOCK | {"output": {"count": "integer", "why": "string"}},
            {"count": 3, "why": "-"},
            ["read_forced"],
        ),
        (
            {},
            STOCK
            | {"output": {"count": "integer", "ok": "boolean"}, "validation_rules": ["ok == true"]},
            {"count": 3, "ok": True},
            ["read_forced"],
        ),
        ({"repeatable": True}, STOCK, {"count": 3}, ["read_forced"]),
    ],
    ids=["a free argument", "a free field", "a verdict", "a read that may be polled"],
)
def test_what_is_left_open_goes_to_the_model(start, options, contract, said, expected):
    depot = Depot()
    lines = [CHECK] * (not expected) + [answer(**said)]
    runtime = start(stock(depot.check(**options), **contract), *lines, skip_forced=True)
    run = runtime.run(input=MUG)
    assert (run.output, forced(runtime, run), depot.reads) == (said, expected, 1)


def test_an_argument_that_takes_anything_is_left_open(start):
    @tool(effect="read", parameters={"type": "object", "properties": {"item": True}})
    def check_stock(**_):
        return {"count": 3}

    runtime = start(stock(check_stock, **STOCK), CHECK, answer(count=3), skip_forced=True)
    assert runtime.run(input=MUG).usage.model_calls == 2


def test_a_text_answer_and_a_read_that_needs_approval_are_never_forced(start):
    runtime = start(stock(Depot().check()), "Enough.", skip_forced=True)
    assert runtime.run(input=MUG).output == "Enough."
    runtime = start(stock(Depot().check(impact="high"), **STOCK), CHECK, skip_forced=True)
    assert (runtime.run(input=MUG).status, len(runtime.model.requests)) == ("waiting", 1)


def test_a_refusal_is_answered_and_a_failure_is_left_to_the_model(start):
    contract = STOCK | {"outcomes": {"unknown": {"refusal": "check_stock.not_found"}}}
    depot = Depot(ToolError("not_found", "No such item."))
    run = start(stock(depot.check(), **contract), skip_forced=True).run(input=MUG)
    assert (run.output, run.usage.model_calls) == ({"outcome": "unknown"}, 0)

    def mended(_):
        depot.count = 3
        return CHECK

    depot.count = OSError("Down.")
    runtime = start(stock(depot.check(), **contract), mended, skip_forced=True)
    run = runtime.run(input=MUG)
    assert (run.output["count"], run.usage.model_calls) == (3, 1)


def test_an_outcome_without_proof_is_not_forced_because_a_tool_is_down(start):
    check = Depot(OSError("Down.")).check(max_calls=1)
    project = stock(check, outcomes={"sold_out": {}}, **STOCK)
    runtime = start(project, CHECK, answer(outcome="sold_out"), skip_forced=True)
    assert forced(runtime, runtime.run(input=MUG)) == []
    assert len(runtime.model.requests) == 2


def test_a_forced_answer_meets_its_guardrails_and_then_the_model_is_asked(start):
    verdicts = iter([(False, "Look again."), (True, None)])

    def picky(output):
        return next(verdicts)

    project = stock(Depot().check(), guardrail=picky, **STOCK)
    runtime = start(project, answer(count=3), skip_forced=True)
    run = runtime.run(input=MUG)
    assert (run.status, run.usage.model_calls) == ("completed", 1)
    assert len(events(runtime, run, "answer_rejected")) == 1
