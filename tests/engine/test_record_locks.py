"""Runs that pay at the same time do not spend one balance twice, without any setting."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callsheet import Crew, Project, Task, tool
from callsheet.actors import reservations
from callsheet.testing import call
from tests.bank import WITHIN_TOTAL, codes, look, pay
from tests.chat import chat_with

LEFT = ["args.amount <= results.get_balance"]


def pay_together(start, first, second, **options):
    """Two runs, which both find a balance of 200, and each want 150. Returns what was paid."""
    paid, together, asked = [], threading.Barrier(2, timeout=20), []

    @tool(effect="read")
    def get_balance(account_id: str = "") -> float:
        """What is left."""
        left = 200 - sum(paid)
        asked.append(account_id)
        if len(asked) <= 2:
            together.wait()
        return left

    def write(account_id: str, invoice_id: str, amount: float) -> str:
        time.sleep(0.05)
        paid.append(amount)
        return "ok"

    def crew(name, lookup, account, invoice):
        payment = tool(name=name, description="Pay.", requires=LEFT, **options)(write)
        args = {"account_id": repr(account), "invoice_id": repr(invoice), "amount": 150}
        read = Task(tool=get_balance, args={"account_id": repr(account)} if lookup else {})
        return Crew([read, Task(tool=payment, args=args)])

    runtime = start(Project(crews={"a": crew("pay", *first), "b": crew("transfer", *second)}))
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(runtime.run, "ab"))
    assert {run.reason.code for run in runs if run.reason} <= {"precondition_failed"}
    return paid


@pytest.mark.parametrize("options", [{}, {"once_per": ["invoice_id"]}, {"repeatable": True}])
@pytest.mark.parametrize("spelt", ["AC-7", "ac 007", "7"])
def test_one_of_two_tools_pays_from_one_account(start, options, spelt):
    assert pay_together(start, (True, "AC-7", "I-1"), (True, spelt, "I-2"), **options) == [150]


def test_a_lookup_without_arguments_is_locked_by_the_payments_first_id(start):
    assert pay_together(start, (False, "AC-7", "I-1"), (False, "AC-7", "I-2")) == [150]


def test_payments_from_two_accounts_do_not_wait_for_each_other(start):
    assert pay_together(start, (True, "AC-7", "I-1"), (True, "AC-8", "I-1")) == [150, 150]


@pytest.mark.parametrize("pause", [0, 2 * 3600])
def test_a_payment_that_ends_while_another_run_is_at_work_is_seen(bank, start, away, pause):
    looked, go_on = threading.Event(), threading.Event()

    @tool(effect="read", timeout=10**5)
    def think() -> str:
        """Take a while."""
        looked.set()
        return str(go_on.wait(20))

    tools = (*bank.tools(requires=WITHIN_TOTAL), think)
    shop = chat_with(start, *tools, crew={"budget": {"seconds": 10**5}})
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(shop.say, "Refund 31", look(), call("think"))
        assert looked.wait(20)
        shop.say("Refund 30", look(), pay(30), user="bob")
        away(pause)
        shop.lines[:] = [pay(31)]
        go_on.set()
    assert (codes(slow.result()), bank.paid) == (["precondition_failed"], [("ORD-1", 30)])


def test_the_same_payment_is_refused_while_another_runs_is_in_doubt(bank, start):
    shop, bank.raises = chat_with(start, *bank.tools(requires=WITHIN_TOTAL)), ConnectionError()
    first = shop.say("Refund 20", look(), pay(20))
    again = shop.say("Refund 20", look(), pay(20), conversation="new")
    assert (first.waiting.kind, codes(again)) == ("in_doubt", ["outcome_unknown"])
    assert bank.paid == [("ORD-1", 20)]


def test_a_user_who_is_asked_again_and_leaves_holds_nobody_up(bank, start):
    text = "Refund {args.amount} of {results.get_order.total}?"
    shop = chat_with(start, *bank.tools(requires=WITHIN_TOTAL, confirm=True, confirm_text=text))
    shop.say("Refund 20", look(), pay(20))
    bank.left["ORD-1"] = 30
    assert shop.say("Yes").waiting.message.startswith("Refund 20 of 30?")
    shop.say("Refund 5", look(), pay(5), user="bob")
    assert (shop.say("Yes", user="bob").status, bank.paid) == ("completed", [("ORD-1", 5)])


class BoxOffice:
    """Crews that each refund 60 on a booking of 100, by rules that rest on different lookups."""

    def __init__(self, **flow):
        self.paid, self.meanwhile = [], lambda: None

        def left(booking):
            return 100 - 60 * self.paid.count(booking)

        @tool(effect="read")
        def get_show(show_id: str) -> dict:
            """Fetch a show and its bookings."""
            bookings = [{"id": each, "left": left(each)} for each in ("BK-1", "BK-2", "BK-3")]
            return {"status": "cancelled", "bookings": bookings}

        @tool(effect="read")
        def get_booking(booking_id: str) -> dict:
            """Fetch a booking."""
            return {"left": left(booking_id)}

        def refund(show_id: str, booking_id: str, amount: float) -> str:
            self.meanwhile()
            self.paid.append(booking_id)
            return "ok"

        cancelled = "results.get_show.status == 'cancelled'"
        listed = (
            "results.get_show.bookings.exists(b, b.id == args.booking_id && args.amount <= b.left)"
        )
        limit = {"let": {"left": "results.get_booking.left"}}
        options = {
            "plain": {"requires": ["args.amount <= results.get_booking.left"]},
            "cancelled": limit | {"requires": [cancelled, "args.amount <= left"]} | flow,
            "listed": {"requires": [cancelled, listed]} | flow,
        }
        self.tools = {
            name: tool(name=f"refund_{name}", description="Refund.", **each)(copied(refund))
            for name, each in options.items()
        }
        self.show, booking = {"show_id": "'SH-1'"}, {"booking_id": "input.id"}
        self.lookups = [Task(tool=get_show, args=self.show), Task(tool=get_booking, args=booking)]
        args = self.show | booking | {"amount": 60}
        steps = {name: Task(tool=each, args=args) for name, each in self.tools.items()}
        crews = {name: Crew([*self.lookups, step]) for name, step in steps.items()}
        self.project = Project(crews=crews)


def copied(function):
    return functools.wraps(function)(lambda **args: function(**args))


@pytest.mark.parametrize("options", [{}, {"lock_on": ["booking_id"]}])
@pytest.mark.parametrize("crew", ["cancelled", "listed"])
def test_tools_with_other_lookups_or_lock_on_share_a_records_lock(start, crew, options):
    office = BoxOffice(**options)
    office.meanwhile, runtime = lambda: time.sleep(0.2), start(office.project)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda each: runtime.run(each, {"id": "BK-1"}), [crew, "plain"]))
    assert (office.paid, {run.status for run in runs}) == (["BK-1"], {"completed", "failed"})


@pytest.mark.parametrize("crew", ["cancelled", "listed"])
def test_a_rule_on_the_show_does_not_make_its_bookings_take_turns(start, crew):
    office = BoxOffice()
    office.meanwhile, runtime = threading.Barrier(2, timeout=20).wait, start(office.project)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda each: runtime.run(crew, {"id": each}), ["BK-1", "BK-2"]))
    assert [run.status for run in runs] == ["completed"] * 2


@pytest.fixture
def in_doubt(bank, serve, monkeypatch):
    """A service in which a refund on ORD-1 is in doubt."""
    monkeypatch.setattr(reservations, "UNATTENDED_SECONDS", 0.1)
    shop, bank.raises = chat_with(serve, *bank.tools(requires=WITHIN_TOTAL)), ConnectionError()
    shop.first, bank.raises = shop.say("Refund 20", look(), pay(20), user="bob"), None
    return shop


def test_a_chat_is_told_that_it_cannot_pay_behind_a_payment_in_doubt(bank, in_doubt):
    run = in_doubt.say("Refund 5", look(), pay(5))
    assert (run.status, codes(run), len(bank.paid)) == ("degraded", ["key_busy"], 1)
    assert in_doubt.say("When do you open?", "At nine.").output == "At nine."


def test_another_run_waits_for_a_retry_behind_a_payment_in_doubt(bank, in_doubt):
    client, first = in_doubt.runtime, in_doubt.first
    run = in_doubt.say("Refund 5", look(), pay(5), conversation=None)
    assert (run.status, first.id in run.waiting.message) == ("waiting", True)
    client.resume(first.id, "happened", first.waiting.id, result={"refund_id": "R-1"})
    client.wait(first.id)
    client.resume(run.id, "retry", run.waiting.id)
    assert (client.wait(run.id).status, bank.paid[1:]) == ("completed", [("ORD-1", 5)])


def refund_of(office, booking, **options):
    args = office.show | {"booking_id": booking, "amount": f"{booking} == 'BK-1' ? 100 : 60"}
    return Task(tool=office.tools["listed"], args=args, on_error="skip", **options)


def test_one_bookings_approval_does_not_hold_up_the_shows_others(start):
    office = BoxOffice(approval_when="args.amount > 60")
    refunds = refund_of(office, "item.id", for_each="context.task_1.bookings")
    run = start(Project(crews={"main": Crew([office.lookups[0], refunds])})).run()
    assert (run.waiting.args["booking_id"], sorted(office.paid)) == ("BK-1", ["BK-2", "BK-3"])


def test_a_steps_rejection_bears_only_on_its_own_record(start):
    office = BoxOffice(approval_when="args.amount > 60")
    smaller = office.show | {"booking_id": "'BK-1'", "amount": 10}
    steps = [refund_of(office, "'BK-1'"), refund_of(office, "'BK-2'")]
    steps.append(Task(tool=office.tools["listed"], args=smaller))
    runtime = start(Project(crews={"main": Crew([office.lookups[0], *steps])}))
    run = runtime.run()
    run = runtime.resume(run.id, "reject", run.waiting.id)
    assert (office.paid, run.waiting.args["amount"]) == (["BK-2"], 10)
