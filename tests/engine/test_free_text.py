"""An answer claims nothing that the records deny, and the run says what was not done."""

import re

import pytest

from callsheet import Role, Task, ToolError, tool
from callsheet.models.client import status_error
from callsheet.testing import ScriptedModel, answer, call
from tests.bank import WITHIN_TOTAL, Bank, codes, look, pay, recorder
from tests.desk import HOSTED, events, last_said, one_task, project_of, prompt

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
    assert ("no rule" in caplog.text, 'once_per=["order_id"]' in caplog.text) == (False, True)
    caplog.clear()
    one_task(*bank.tools(requires=WITHIN_TOTAL, once_per=["order_id"]))
    assert not caplog.text


def asked_about(start, tools, *lines, message="Please do it."):
    """The values that the question about the answer names, or None if none was asked."""
    runtime = start(one_task(*tools), *lines, verdict=lambda _: "no")
    runtime.run(message=message)
    scopes = re.findall(r', for (.*?)(?: \(.*?\))?"', "".join(runtime.model.questions))
    return scopes if runtime.model.questions else None


@pytest.mark.parametrize(
    ("said", "scopes"),
    [
        ("I refunded $20.00 to your card.", None),
        ("I refunded $20 of your $42.50, which takes 5 days.", None),
        ("I refunded 2 items to the card ending in 4242.", None),
        ("I refunded $400 to your card.", ["$400"]),
        ("We refunded $42.50 for the order.", ["$42.50"]),
        ("Ich habe Ihnen 42,50 € erstattet.", ["42,50 €"]),
        ("All sorted: 16 is on its way to you.", ["16"]),
    ],
)
def test_one_real_write_does_not_cover_another_amount(bank, start, said, scopes):
    assert asked_about(start, bank.tools(), look(), pay(20), said) == scopes


def test_an_amount_that_was_paid_on_another_order_is_asked_about(bank, start):
    lines = pay(20), pay(30, "ORD-2"), "I refunded $30 on ORD-1."
    assert asked_about(start, bank.tools(), *lines) == ["$30"]
    assert asked_about(start, Bank().tools(), *lines[:2], "I refunded $50 in all.") is None


def test_a_misstated_amount_is_corrected_with_what_was_done(bank, start):
    runtime = start(one_task(*bank.tools()), pay(20), "I refunded $400.", "I refunded $20.")
    assert runtime.run().output == "I refunded $20."
    assert '"amount":20' in last_said(runtime.model.requests[2])["correction"][0]["message"]


@pytest.mark.parametrize(
    ("name", "args", "asked", "wrong", "value"),
    [
        (
            "move_booking",
            {"day": "2027-04-20"},
            "2027-04-02",
            "moved it to 2027-04-02",
            "2027-04-02",
        ),
        ("restart", {"service": "api"}, "api and worker", "restarted api and worker", "WORKER"),
        ("add_item", {"item": "cup"}, "a cup and a blue mug", "added a blue mug", "BLUE MUG"),
        ("cancel", {"order_id": 4417}, "4417 and 4418", "cancelled 4418", "4418"),
        ("set_address", {"to": "1 Elm St"}, "7 Mill Rd", "changed it to 7 Mill Rd", "7 MILL RD"),
    ],
)
def test_nor_another_day_name_id_or_setting(start, name, args, asked, wrong, value):
    tools, made = recorder(name, *args)[:1], call(name, **args)
    assert asked_about(start, tools, made, f"I {wrong}.", message=asked) == [value]
    right = f"I {wrong.replace(asked.split(' and ')[-1], str(*args.values()))}."
    assert asked_about(start, tools, made, right, message=asked) is None


def test_a_tally_is_no_amount(bank, start):
    said = answer(amount=20, note="Orders refunded: 1.")
    contract = TIED | {"output": {"amount": "number", "note": "string"}}
    assert start(one_task(*bank.tools(), **contract), pay(20), said).run().status == "completed"


def test_a_later_turn_may_name_what_an_earlier_one_read(bank, start):
    def line(request):
        if "Which one" in prompt(request):
            return "ORD-2, as ORD-1 is not."
        return "I found them." if len(request["messages"]) > 2 else call("orders")

    orders = tool(name="orders", description="List.", effect="read")(lambda: ["ORD-1", "ORD-2"])
    runtime = start(one_task(orders), line, repeat_last=True)
    runtime.run(message="Find mine, such as ORD-7.", conversation="c")
    assert runtime.run(message="Which one is open?", conversation="c").status == "completed"


def test_a_number_in_a_field_that_says_it_was_done_is_a_claim(bank, start):
    def ending(refunded):
        project = one_task(*Bank().tools(), output={"refunded": "number"})
        return start(project, pay(20), answer(refunded=refunded), repeat_last=True).run()

    assert (ending(20).status, ending(200).reason.code) == ("completed", "false_claim")


def test_twice_is_asked_about_after_one_write(bank, start):
    assert asked_about(start, bank.tools(), pay(20), "I refunded $20 twice.") == ["$20 TWICE"]


def test_a_held_back_payment_for_another_month_is_listed(bank, start):
    lines = [pay(10, reason=f"{month} outage") for month in ("November", "December")]
    run = start(one_task(*bank.tools()), *lines, "Noted.").run(
        message="Refund 10 for the November outage and 10 for the December outage."
    )
    assert (run.status, codes(run), len(bank.paid)) == ("degraded", ["unclear_repeat"], 1)


def test_an_id_with_another_separator_is_no_other_account(bank, start):
    start(one_task(*bank.tools()), pay(10), pay(10, "ord 1"), "Noted.").run(message="ORD-1")
    assert bank.paid == [("ORD-1", 10)]
