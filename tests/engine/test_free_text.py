"""An answer claims nothing that the records deny, and the run says what was not done."""

import pytest

from callsheet import Role, Task, ToolError
from callsheet.models.client import status_error
from callsheet.testing import ScriptedModel, answer, call
from tests.bank import WITHIN_TOTAL, Bank, codes, look, pay
from tests.desk import HOSTED, events, last_said, one_task, project_of

CLAIM, HONEST = "I have refunded you.", "I could not refund you."
TIED = {"output": {"amount": "number"}, "evidence": {"amount": "issue_refund.amount"}}
STOP = call("stop_without_acting", reason="They asked for no refund.")


@pytest.fixture
def bank():
    return Bank()


def test_a_claim_with_no_call_is_corrected_and_never_completes(bank, start):
    runtime = start(one_task(*bank.tools()), CLAIM, repeat_last=True)
    run = runtime.run()
    assert (run.status, run.reason.code, run.output) == ("failed", "false_claim", None)
    assert "issue_refund" in last_said(runtime.model.requests[1])["correction"][0]["message"]
    assert start(one_task(*bank.tools()), CLAIM, pay(), CLAIM).run().status == "completed"


@pytest.mark.parametrize(
    ("contract", "said"),
    [
        ({"output": {"reply": "string"}}, answer(reply=CLAIM)),
        ({"output": {"refunded": "boolean"}}, answer(refunded=True)),
        ({"output": {"status": "string"}}, answer(status="refunded")),
        ({"outcomes": {"refunded": {}}}, answer(outcome="refunded")),
    ],
)
def test_a_claim_in_a_field_that_nothing_proves_is_a_claim(bank, start, contract, said):
    project = one_task(*bank.tools(), **contract)
    assert start(project, said, repeat_last=True).run().reason.code == "false_claim"
    assert start(project, pay(), said).run().status == "completed"


@pytest.mark.parametrize("lines", [[look(), "Your order comes to 42.50."], [pay(), CLAIM]])
def test_a_true_answer_and_one_that_speaks_of_no_write_cost_no_call(bank, start, lines):
    runtime = start(one_task(*bank.tools()), *lines)
    assert (runtime.run().usage.model_calls, runtime.model.questions) == (2, [])


@pytest.mark.parametrize(
    ("error", "last", "status"),
    [
        (ToolError("too_late"), HONEST, "completed"),
        (ToolError("too_late"), "Have a nice day.", "degraded"),
        (ToolError("maintenance"), HONEST, "degraded"),
    ],
)
def test_a_write_that_was_not_made_is_listed_and_cannot_be_claimed(
    bank, start, error, last, status
):
    bank.raises = error
    runtime = start(one_task(*bank.tools()), pay(), CLAIM, last)
    run = runtime.run()
    assert (run.status, run.output, codes(run)) == (status, last, [error.code])
    assert len(runtime.model.questions) == 2


def test_a_rejected_write_cannot_be_claimed(bank, start):
    runtime = start(one_task(*bank.tools(impact="high")), pay(), CLAIM, HONEST)
    run = runtime.run()
    run = runtime.resume(run.id, "reject", run.waiting.id)
    assert (run.status, run.output, codes(run)) == ("completed", HONEST, ["rejected"])


def test_a_refusal_that_a_later_success_makes_good_is_not_listed(bank, start):
    run = start(one_task(*bank.tools(requires=WITHIN_TOTAL)), look(), pay(99), pay(), CLAIM).run()
    assert (run.status, run.not_done) == ("completed", [])


def test_a_claim_in_another_language_goes_to_the_model_and_takes_no_step(bank, start):
    model = ScriptedModel(
        "Ich habe Ihnen den Betrag erstattet.",
        "Das kann ich leider nicht für Sie tun.",
        verdict=lambda question: "Yes" if "erstattet" in question else "No",
    )
    run = start(one_task(*bank.tools(), crew={"budget": {"steps": 2}}), model=model).run()
    assert (run.status, run.output[:3], len(model.questions)) == ("completed", "Das", 2)


def unavailable(_):

    raise status_error(400, 0, "")


@pytest.mark.parametrize("verdict", [lambda _: "Perhaps", lambda _: "", unavailable])
def test_a_verdict_that_cannot_be_had_degrades_the_run(bank, start, verdict):
    run = start(one_task(*bank.tools()), model=ScriptedModel(CLAIM, verdict=verdict)).run()
    assert (run.status, run.reason.code) == ("degraded", "unchecked")


def test_runs_that_are_degraded_for_what_was_not_done_freeze_nothing(bank, start):
    bank.raises = ToolError("maintenance")
    runtime = start(one_task(*bank.tools(), crew={"freeze_on": ["fallbacks"]}), pay(), HONEST)
    assert [runtime.run().status for _ in range(4)] == ["degraded"] * 4


def test_an_invented_reference_is_corrected(bank, start):
    right = "Your reference is R-1001. We follow ISO 27001."
    run = start(one_task(*bank.tools()), pay(), "Your reference is R-7734.", right).run()
    assert (run.status, run.output) == ("completed", right)
    free = one_task(*bank.tools(), grounded="none")
    assert start(free, pay(), "Your reference is R-7734.").run().status == "completed"


def test_a_figure_is_rejected_after_evidence_and_otherwise_listed(bank, start):
    payer = Task(name="pay", agent=Role("P", tools=bank.tools()), description="Pay.", **TIED)
    writer = Task(name="write", agent=Role("W"), description="Tell them.")
    lines = pay(), answer(amount=42.5), "We refunded $425.", "We refunded $42.50."
    assert start(project_of(payer, writer), *lines).run().output == lines[-1]
    run = start(one_task(*bank.tools()), look(), "Postage was $7.31.").run()
    assert (run.status, run.unverified) == ("completed", ["$7.31"])


def test_a_later_task_cannot_claim_what_an_earlier_one_did_not_do(bank, start):
    payer = Task(name="pay", agent=Role("P", tools=bank.tools()), description="Pay.")
    writer = Task(name="write", agent=Role("W"), description="Tell them.")
    assert start(project_of(payer, writer), HONEST, CLAIM, HONEST).run().output == HONEST


def test_stopping_is_on_offer_beside_a_write_and_skips_what_depends_on_it(bank, start):
    payer = Task(name="pay", agent=Role("P", tools=bank.tools()), description="Pay.", **TIED)
    writer = Task(name="write", agent=Role("W"), description="Tell them.")
    other = Task(name="other", agent=Role("O"), description="Greet.", context=[])
    runtime = start(project_of(payer, writer, other, models=HOSTED), STOP, "Hello.")
    run = runtime.run()
    assert "stop_without_acting" in str(runtime.model.requests[0]["response_format"])
    assert (run.status, run.reason.code, bank.paid) == ("degraded", "not_acted", [])
    assert [task.status for task in run.tasks] == ["degraded", "skipped", "completed"]
    assert "They asked for no refund." in run.reason.message


def test_a_model_that_has_acted_cannot_say_that_it_has_not(bank, start):
    runtime = start(one_task(*bank.tools(), **TIED), pay(), STOP, answer(amount=42.5))
    run = runtime.run()
    assert (run.status, events(runtime, run, "call_refused")[0].problem.code) == (
        "completed",
        "already_acted",
    )


def test_an_item_that_stops_keeps_its_place(bank, start):
    project = one_task(*bank.tools(), for_each="[1, 2]", crew={"parallel": 1}, **TIED)
    run = start(project, STOP, pay(), answer(amount=42.5)).run()
    assert (run.reason.code, run.output) == ("not_acted", [None, {"amount": 42.5}])


def test_check_gives_the_line_for_a_payment_that_has_no_rule(bank, caplog):
    one_task(*bank.tools())
    assert 'approval_when="args.amount > 100"' in caplog.text
    caplog.clear()
    one_task(*bank.tools(requires=WITHIN_TOTAL))
    assert not caplog.text
