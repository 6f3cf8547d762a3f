"""Runs that pay at the same time do not spend one balance twice, without any setting."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callsheet import Crew, Project, Task, tool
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
