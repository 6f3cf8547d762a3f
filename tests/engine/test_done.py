"""Done means done: an answer holds only if it agrees with the records."""

import pytest

from callsheet import Crew, Project, Role, Task, ToolError, tool
from callsheet.testing import answer, call
from tests.desk import (
    INPUT,
    LOOK,
    MODELS,
    ORDER,
    OUTCOMES,
    PAID,
    PAY,
    REPORT,
    events,
    last_said,
    one_task,
)


def test_an_honest_refund_completes_with_its_evidence(shop, start):
    run = start(shop.project(), LOOK, PAY, REPORT).run(input=INPUT)
    assert (run.status, run.reason, run.output) == ("completed", None, PAID)
    assert run.tasks[0].evidence["refund_id"].model_dump() == {
        "tool": "issue_refund",
        "calls": [2],
        "path": "refund_id",
        "value": "R-1",
        "fallback": None,
        "run_id": None,
    }
    assert [e.model_dump() for e in run.effects] == [
        {
            "tool": "issue_refund",
            "args": {"order_id": ORDER, "amount": 42.5},
            "result": {"refund_id": "R-1", "amount": 42.5},
        }
    ]
    assert (run.usage.model_calls, run.usage.tool_calls) == (3, 2)


def test_a_refund_that_no_tool_made_fails(shop, start):
    lie = answer(**PAID | {"refund_id": "R-999"})
    run = start(shop.project(), lie, repeat_last=True).run(input=INPUT)
    assert (run.status, run.reason.code, run.output) == ("failed", "missing_evidence", None)
    assert "issue_refund" in run.reason.message
    assert (run.effects, shop.refunds, run.usage.model_calls) == ([], [], 3)


@pytest.mark.parametrize(("field", "wrong"), [("refund_amount", 425), ("refund_id", "R-777")])
def test_a_wrong_value_never_reaches_the_caller(shop, start, field, wrong):
    lie = answer(**PAID | {field: wrong})
    run = start(shop.project(), LOOK, PAY, lie, repeat_last=True).run(input=INPUT)
    assert (run.status, run.reason.code) == ("failed", "evidence_mismatch")
    assert str(wrong) not in run.model_dump_json(exclude={"id"})
    assert len(run.effects) == 1


def test_a_correction_names_the_right_value(shop, start):
    runtime = start(shop.project(), LOOK, PAY, answer(**PAID | {"refund_amount": 425}), REPORT)
    assert runtime.run(input=INPUT).output == PAID
    assert last_said(runtime.model.requests[-1])["correction"] == [
        {
            "code": "evidence_mismatch",
            "message": "refund_amount must be 42.5, as issue_refund returned it.",
        }
    ]


def test_an_undeclared_field_is_dropped_and_recorded(shop, start):
    run = start(shop.project(), LOOK, PAY, answer(**PAID, discount="15%")).run(input=INPUT)
    assert (run.output, run.tasks[0].dropped) == (PAID, ["discount"])


def test_undeclared_fields_are_dropped_at_any_depth(start):
    lines = {"type": "array", "items": {"type": "object", "properties": {"sku": "string"}}}
    run = start(one_task(output={"lines": lines}), answer(lines=[{"sku": "a", "free": True}])).run()
    assert (run.output, run.tasks[0].dropped) == ({"lines": [{"sku": "a"}]}, ["lines.0.free"])


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        (PAID | {"reason_code": "whim"}, "rule_failed"),
        (PAID | {"refund_amount": "42.5"}, "invalid_answer"),
        (PAID | {"refund_id": None}, "invalid_answer"),
        ({"refund_id": "R-1", "refund_amount": 42.5}, "invalid_answer"),
    ],
)
def test_schema_and_rules_are_enforced(shop, start, fields, code):
    run = start(shop.project(), LOOK, PAY, answer(**fields), repeat_last=True).run(input=INPUT)
    assert (run.status, run.reason.code) == ("failed", code)


def test_paying_and_then_saying_not_eligible_is_rejected(shop, start):
    denial = answer(outcome="not_eligible", why="Too old")
    runtime = start(shop.project(outcomes=OUTCOMES), LOOK, PAY, denial, REPORT)
    run = runtime.run(input=INPUT)
    assert events(runtime, run, "answer_rejected")[0].problems[0].code == "unaccounted_write"
    assert run.output == {"outcome": "done", **PAID}


def test_leaving_out_optional_fields_does_not_hide_a_payment(shop, start):
    project = shop.project(required_fields=["reason_code"], validation_rules=[])
    silent = answer(reason_code="quality", refund_id=None)
    assert start(project, silent).run(input=INPUT).output == {"reason_code": "quality"}
    run = start(project, LOOK, PAY, silent, repeat_last=True).run(input=INPUT)
    assert run.reason.code == "unaccounted_write"


def test_an_honest_not_eligible_completes(shop, start):
    denial = answer(outcome="not_eligible", why="Too old")
    run = start(shop.project(outcomes=OUTCOMES), LOOK, denial).run(input=INPUT)
    assert (run.status, run.tasks[0].outcome, run.effects) == ("completed", "not_eligible", [])


def test_a_refusal_is_evidence_only_if_it_happened(shop, start):
    project, missing = shop.project(outcomes=OUTCOMES), answer(outcome="not_found")
    run = start(project, LOOK, missing, repeat_last=True).run(input=INPUT)
    assert run.reason.code == "missing_evidence"
    unknown = {"order_id": "ORD-00000000"}
    run = start(project, call("get_order", **unknown), missing).run(input=INPUT | unknown)
    assert run.tasks[0].evidence["outcome"].value["code"] == "not_found"


def test_a_refusal_that_was_overtaken_is_no_evidence(start):
    answers = iter([False, True])

    @tool(effect="read")
    def find() -> str:
        if not next(answers):
            raise ToolError("not_found")
        return "here"

    project = one_task(find, outcomes={"gone": {"refusal": "find.not_found"}})
    runtime = start(project, call("find"), call("find"), answer(outcome="gone"), repeat_last=True)
    assert runtime.run().reason.code == "missing_evidence"


@tool
def pay(amount: int) -> dict:
    return {"id": f"P-{amount}", "amount": amount}


@tool(effect="read")
def quote(amount: int) -> dict:
    return {"id": f"Q-{amount}", "amount": amount}


def test_fields_tied_to_one_tool_come_from_one_call(start):
    project = one_task(
        quote,
        output={"id": "string", "amount": "integer"},
        evidence={"id": "quote.id", "amount": "quote.amount"},
    )
    quotes = call("quote", amount=1), call("quote", amount=2)
    runtime = start(project, *quotes, answer(id="Q-1", amount=2), answer(id="Q-1", amount=1))
    run = runtime.run()
    assert (run.output, run.usage.model_calls) == ({"id": "Q-1", "amount": 1}, 4)


def test_true_is_not_evidence_for_one(start):
    project = one_task(quote, output={"n": {}}, evidence={"n": "quote.amount"})
    run = start(project, call("quote", amount=1), answer(n=True), repeat_last=True).run()
    assert run.reason.code == "evidence_mismatch"


def test_every_write_must_be_reported(start):
    payments = call("pay", amount=1), call("pay", amount=2)
    single = one_task(pay, output={"id": "string"}, evidence={"id": "pay.id"})
    run = start(single, *payments, answer(id="P-1")).run()
    assert ([each.args for each in run.effects], run.not_done[0].reason.code) == (
        [{"amount": 1}],
        "unreportable",
    )
    listed = one_task(pay, output={"ids": "array"}, evidence={"ids": "pay[*].id"})
    run = start(listed, *payments, answer(ids=["P-2"]), answer(ids=["P-1", "P-2"])).run()
    assert (run.output, run.usage.model_calls) == ({"ids": ["P-1", "P-2"]}, 4)


def crew_of_three(context, **last):
    role = Role("Worker", tools=[quote])
    first = Task(name="first", agent=role, description="One.")
    second = Task(name="second", agent=role, description="Two.")
    chosen = None if context is None else [{"first": first, "second": second}[n] for n in context]
    third = Task(name="third", agent=role, description="Three.", context=chosen, **last)
    return Project(models=MODELS, crews={"main": Crew([first, second, third])})


@pytest.mark.parametrize(("context", "seen"), [(None, "AB"), (["second"], "B"), ([], "")])
def test_context_decides_what_a_task_sees(start, context, seen):
    runtime = start(crew_of_three(context), "text-A", "text-B", "text-C")
    assert runtime.run().output == "text-C"
    prompt = runtime.model.requests[-1]["messages"][1]["content"]
    assert "".join(mark for mark in "AB" if f"text-{mark}" in prompt) == seen


@pytest.mark.parametrize(("context", "status"), [(["first"], "completed"), (["second"], "failed")])
def test_a_siblings_call_is_no_evidence(start, context, status):
    project = crew_of_three(context, output={"id": "string"}, evidence={"id": "quote.id"})
    runtime = start(project, call("quote", amount=1), "A", "B", answer(id="Q-1"), repeat_last=True)
    assert runtime.run().status == status


def test_a_template_takes_verified_fields_and_reads_no_value_as_a_template(shop, start):
    project = shop.project(template="{complaint} We paid ${refund_amount:.2f} as {refund_id}.")
    run = start(project, LOOK, PAY, REPORT).run(input=INPUT | {"complaint": "{refund_id}!"})
    assert run.output == "{refund_id}! We paid $42.50 as R-1."


def test_rules_can_judge_a_text_answer(start):
    project = one_task(validation_rules=["size(output) <= 5"])
    assert start(project, "Far too long", "Short").run().output == "Short"
