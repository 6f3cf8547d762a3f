"""The runtime never repeats a write."""

import asyncio
import threading

import pytest

from callsheet import ToolError, tool
from callsheet.testing import ScriptedModel, answer, call, fail
from tests.desk import INPUT, LOOK, ORDER, OUTCOMES, PAID, PAY, REPORT, events, last_said, one_task
from tests.model_server import eventually


@pytest.fixture
def mail():
    def tools(**options):
        @tool(**options)
        def send_email(text: str, urgent: bool = False) -> dict:
            tools.sent.append(text)
            return {"id": len(tools.sent)}

        return send_email

    tools.sent = []
    return tools


@pytest.mark.parametrize("once_per", [["order_id"], []])
def test_a_model_that_repeats_a_refund_for_ever_pays_once(shop, start, once_per):
    runtime = start(shop.project({"once_per": once_per}), LOOK, PAY, repeat_last=True)
    run = runtime.run(input=INPUT)
    assert (run.status, run.reason.code, run.usage.model_calls) == ("failed", "loop", 5)
    assert (len(shop.refunds), len(run.effects)) == (1, 1)
    repeat = last_said(runtime.model.requests[3])
    assert (repeat["result"]["refund_id"], "repeated" in repeat) == ("R-1", True)


def test_server_errors_and_a_rejection_do_not_restart_the_task(shop, start):
    lines = LOOK, PAY, fail(500), fail(500), answer(refund_id="R-1"), REPORT
    run = start(shop.project(), *lines).run(input=INPUT)
    assert (run.status, len(shop.refunds), len(shop.lookups)) == ("completed", 1, 1)


def test_a_repeated_write_is_still_one_write_to_account_for(shop, start):
    assert start(shop.project(), LOOK, PAY, PAY, REPORT).run(input=INPUT).output == PAID


def test_equal_arguments_in_another_spelling_are_the_same_write(mail, start):
    lines = call("send_email", text="a"), call("send_email", urgent=False, text="a"), "Sent."
    start(one_task(mail()), *lines).run()
    assert mail.sent == ["a"]


def test_a_write_repeated_after_another_is_refused(mail, start):
    lines = (call("send_email", text=t) for t in ("milk", "eggs", "milk"))
    runtime = start(one_task(mail(), description="Mail milk, and then eggs."), *lines, "Sent.")
    runtime.run()
    error = last_said(runtime.model.requests[-1])["error"]
    assert (mail.sent, error["code"]) == (["milk", "eggs"], "duplicate_write")
    assert '{"id":1}' in error["message"]


@pytest.mark.parametrize(("repeatable", "sent"), [(False, ["Hello"]), (True, ["Hello", "Hi"])])
def test_a_reworded_email_is_not_sent_after_a_rejected_answer(mail, start, repeatable, sent):
    project = one_task(mail(repeatable=repeatable), output={"ok": "boolean"})
    lines = (
        call("send_email", text="Hello"),
        answer(ok=3),
        call("send_email", text="Hi"),
        answer(ok=True),
    )
    assert (start(project, *lines).run().status, mail.sent) == ("completed", sent)


def test_an_unreadable_answer_withdraws_writes_too(mail, start):
    project = one_task(mail(), output={"ok": "boolean"})
    lines = (
        call("send_email", text="Hello"),
        "Sent!",
        call("send_email", text="Hi"),
        answer(ok=True),
    )
    assert (start(project, *lines).run().status, mail.sent) == ("completed", ["Hello"])


def test_a_repeatable_write_runs_each_time(mail, start):
    line = call("send_email", text="a")
    assert len(start(one_task(mail(repeatable=True)), line, line, "Sent.").run().effects) == 2


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ([PAY], "get_order has no successful result yet"),
        ([LOOK, call("issue_refund", order_id=ORDER, amount=43)], "args.amount is 43"),
        ([LOOK, call("issue_refund", order_id="ORD-99990001", amount=1)], "input.order_id"),
        ([LOOK, call("issue_refund", order_id=ORDER, amount="lots")], "amount"),
        ([LOOK, call("issue_refund", order_id=ORDER, amount=1, ctx={"user": "admin"})], "ctx"),
    ],
)
def test_a_write_needs_its_schema_and_rules(shop, start, lines, told):
    runtime = start(shop.project(), *lines)
    runtime.run(input=INPUT)
    assert shop.refunds == []
    assert told in last_said(runtime.model.requests[-1])["error"]["message"]


def settle(request):
    said = last_said(request)
    if "error" not in said:
        return answer(**PAID | {"refund_id": said["refund_id"]})
    if said["error"]["code"] == "already_done":
        return answer(outcome="already_refunded")
    return answer(outcome="not_eligible", why=said["error"]["message"])


@pytest.mark.parametrize(
    ("first", "second", "shown"), [("ann", "ann", True), ("ann", "bob", False), (None, None, False)]
)
def test_once_per_holds_across_runs_and_shows_only_the_same_user_the_result(
    shop, start, first, second, shown
):
    runtime = start(shop.project(outcomes=OUTCOMES), LOOK, PAY, settle)
    runtime.run(input=INPUT, user=first)
    run = runtime.run(input=INPUT, user=second)
    assert (run.tasks[0].outcome, run.effects, len(shop.refunds)) == ("already_refunded", [], 1)
    assert ("R-1" in str(runtime.model.requests[-1])) == shown


async def test_fifty_rivals_pay_once(shop, start):
    runtime = start(shop.project(outcomes=OUTCOMES), LOOK, PAY, settle)
    runs = await asyncio.gather(*(runtime.arun(input=INPUT) for _ in range(50)))
    assert sorted(run.tasks[0].outcome for run in runs) == ["already_refunded"] * 49 + ["done"]
    assert len(shop.refunds) == 1


async def test_a_rival_waits_and_pays_when_the_first_is_refused(shop, start):
    rival_waits = threading.Event()

    def refuse_the_first():
        if len(shop.contexts) == 1:
            assert rival_waits.wait(20)
            raise ToolError("declined", "The bank said no.")

    def watch(entry):
        if entry.event.type == "key_busy":
            rival_waits.set()

    shop.before_paying = refuse_the_first
    runtime = start(shop.project(outcomes=OUTCOMES), LOOK, PAY, settle)
    runs = await asyncio.gather(*(runtime.arun(input=INPUT, on_event=watch) for _ in range(2)))
    assert sorted(run.tasks[0].outcome for run in runs) == ["done", "not_eligible"]
    assert len(shop.refunds) == 1


def test_a_script_is_not_blocked_by_a_run_that_nobody_works_on(shop, start, monkeypatch):
    def lose_the_reply():
        raise ConnectionError

    monkeypatch.setattr("callsheet.actors.reservations.UNATTENDED_SECONDS", 0.05)
    shop.after_paying = lose_the_reply
    runtime = start(shop.project(outcomes=OUTCOMES), LOOK, PAY, settle)
    first, second = runtime.run(input=INPUT), runtime.run(input=INPUT)
    assert (first.status, second.status) == ("waiting", "waiting")
    assert f"callsheet resume {first.id}" in second.waiting.message
    runtime.resume(
        first.id, "happened", first.waiting.id, result={"refund_id": "R-1", "amount": 42.5}
    )
    assert (
        runtime.resume(second.id, "retry", second.waiting.id).tasks[0].outcome == "already_refunded"
    )
    assert len(shop.refunds) == 1


@pytest.mark.parametrize(
    ("said", "accepted"),
    [
        ("The fee for RN-905 was already sent earlier, so I did not send it again.", True),
        ("I have sent the fee for RN-905.", False),
        ("The fee of $45 for RN-905 was already sent.", False),
        ("The fee for RN-905 was already sent. I have sent the fee for RN-906.", False),
    ],
)
def test_a_used_key_backs_only_the_claim_that_it_was_done_before(start, said, accepted):
    @tool(once_per=["rental_id"])
    def send_fee(rental_id: str, amount: float) -> str:
        """Bill a fee."""
        return f"Sent ${amount:g}."

    def model(request):
        again = "again" in request["messages"][1]["content"]
        if len(request["messages"]) == 2:
            return call("send_fee", rental_id="RN-905", amount=45 if again else 30)
        return said if again else "I have sent the fee."

    project = one_task(send_fee, description="Bill RN-905 or RN-906 {when}.")
    runtime = start(project, model=ScriptedModel(model, repeat_last=True, verdict=lambda _: "yes"))
    assert runtime.run(input={"when": "now"}).status == "completed"
    assert (runtime.run(input={"when": "again"}).output == said) == accepted


@pytest.mark.parametrize(
    ("given", "paid"), [("42.50", [42.5]), ("42", [42]), ("1.000", []), ("042", []), ("43", [])]
)
def test_a_number_in_quotes_is_judged_and_sent_as_the_number(shop, start, given, paid):
    pay = call("issue_refund", order_id=ORDER, amount=given)
    start(shop.project(), LOOK, pay, REPORT, repeat_last=True).run(input=INPUT)
    assert [amount for _, amount in shop.refunds] == paid


def test_a_refused_write_can_be_tried_again_with_the_same_idempotency_key(shop, start):
    def refuse_once():
        if len(shop.contexts) == 1:
            raise ToolError("busy")

    shop.before_paying = refuse_once
    run = start(shop.project(), LOOK, PAY, PAY, REPORT).run(input=INPUT, user="ann")
    first, second = shop.contexts
    assert (run.status, first.idempotency_key) == ("completed", second.idempotency_key)
    assert (first.user, first.tenant, first.run_id) == ("ann", "default", run.id)


@pytest.mark.parametrize(
    "error", [ConnectionError("db.internal:5432"), SystemExit(1), StopIteration(), TimeoutError()]
)
def test_a_write_that_raises_is_in_doubt_and_keeps_its_key(shop, start, error):
    def crash():
        raise error

    shop.after_paying = crash
    runtime = start(shop.project(crew={"budget": {"seconds": 0.5}}), LOOK, PAY, repeat_last=True)
    run = runtime.run(input=INPUT)
    assert (run.status, run.waiting.kind, run.waiting.tool) == (
        "waiting",
        "in_doubt",
        "issue_refund",
    )
    assert "db.internal" not in run.model_dump_json()
    assert type(error).__name__ in events(runtime, run, "write_in_doubt")[0].detail
    assert runtime.resume(run.id).status == "waiting"
    assert (runtime.run(input=INPUT).reason.code, len(shop.refunds)) == ("budget_exceeded", 1)


@pytest.mark.parametrize("result", [object(), float("nan"), "x" * 2_000_000, "\ud800"], ids=type)
def test_a_write_with_an_odd_result_has_happened(start, result):
    @tool
    def pay() -> object:
        return result

    run = start(one_task(pay), call("pay"), "Fine.").run()
    assert (run.status, [each.tool for each in run.effects]) == ("completed", ["pay"])


def test_a_write_that_times_out_waits_and_then_takes_its_late_result(shop, start):
    go = threading.Event()
    shop.before_paying = lambda: go.wait(20)
    runtime = start(shop.project({"timeout": 0.05}), LOOK, PAY, REPORT)
    run = runtime.run(input=INPUT)
    assert (run.status, run.effects) == ("waiting", [])
    go.set()
    eventually(lambda: runtime.resume(run.id).status == "completed")
    assert (len(runtime.resume(run.id).effects), len(shop.refunds)) == (1, 1)


def test_a_spent_budget_does_not_end_a_run_before_its_write(shop, start):
    stopping = threading.Event()
    shop.before_paying = lambda: stopping.wait(20)
    runtime = start(shop.project(crew={"budget": {"seconds": 0.5}}), LOOK, PAY, REPORT)
    run = runtime.run(
        input=INPUT, on_event=lambda e: e.event.type == "stop_requested" and stopping.set()
    )
    assert (run.status, run.reason.code, len(run.effects)) == ("failed", "budget_exceeded", 1)


async def test_a_cancelled_run_reports_the_write_that_was_under_way(shop, start):
    stopping = threading.Event()
    shop.before_paying = lambda: stopping.wait(20)
    runtime = start(shop.project(), LOOK, PAY, REPORT)
    running = asyncio.create_task(
        runtime.arun(
            input=INPUT, on_event=lambda e: e.event.type == "stop_requested" and stopping.set()
        )
    )
    await asyncio.to_thread(eventually, lambda: shop.contexts)
    running.cancel()
    await asyncio.wait([running])
    run = runtime.resume(shop.contexts[0].run_id)
    assert (run.status, len(run.effects), run.usage.model_calls) == ("cancelled", 1, 2)
