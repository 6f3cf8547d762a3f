"""A payment that is split over runs needs the approval that its sum would need."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from pydantic import BaseModel

from callsheet import Crew, Project, Role, Task, ToolError, tool
from callsheet.testing import Reply, ScriptedModel, call
from tests.bank import pay
from tests.desk import MODELS, one_task, this_turn

LARGE = "args.amount > 100"


@pytest.fixture
def desk(start):
    """Gives a function that has a model make one call, in a new conversation."""

    def desk(project):
        lines = {}

        def play(request):
            if any(each["role"] == "assistant" for each in this_turn(request)):
                return "That is all."
            return next(line for mark, line in lines.items() if mark in str(request["messages"]))

        def ask(line, user="ann"):
            mark = f"<{id(line)}>"
            lines[mark] = line
            return runtime.run(message=mark, user=user)

        runtime = start(project, model=ScriptedModel(play, repeat_last=True))
        ask.cancel = runtime.cancel
        ask.decide = lambda run, decision: runtime.resume(run.id, decision, run.waiting.id)
        return ask

    return desk


def chat(*tools):
    return one_task(*tools, description="{text}")


def amounts(bank):
    return [amount for _, amount in bank.paid]


@pytest.mark.parametrize("user", ["ann", None])
@pytest.mark.parametrize("options", [{}, {"lock_on": ["order_id"]}])
def test_parts_are_paid_until_their_sum_needs_approval(bank, desk, user, options):
    ask = desk(chat(*bank.tools(approval_when=LARGE, **options)))
    runs = [ask(pay(amount), user) for amount in (60.1, 39.9, 0.01)]
    assert ([each.status for each in runs[:2]], amounts(bank)) == (["completed"] * 2, [60.1, 39.9])
    assert runs[2].waiting.message == (
        "issue_refund needs the approval of a person, since the payments made or requested on this "
        "record within a day add up to amount 100.01."
    )
    assert ask(pay(5), "bob").status == "completed"  # No lock is held while it waits.
    assert ask.decide(runs[2], "approve").status == "completed"
    assert amounts(bank) == [60.1, 39.9, 5, 0.01]


def test_other_records_users_and_days_are_not_added(bank, desk, away):
    ask = desk(chat(*bank.tools(approval_when=LARGE)))
    ask(pay(90))
    ask(pay(91, "ORD-2"))
    ask(pay(92), "bob")
    away(24 * 3600 + 1)
    ask(pay(93))
    assert amounts(bank) == [90, 91, 92, 93]


def test_an_approved_payment_counts_from_when_it_is_made(bank, desk, away):
    ask = desk(chat(*bank.tools(approval_when=LARGE)))
    ask(pay(20))
    waiting = ask(pay(90))
    away(3 * 24 * 3600)
    ask.decide(waiting, "approve")
    assert (ask(pay(15)).status, amounts(bank)) == ("waiting", [20, 90])


def test_a_payment_that_was_not_made_does_not_count(bank, desk):
    ask = desk(chat(*bank.tools(approval_when=LARGE)))
    ask(pay(50))
    ask.cancel(ask(pay(61)).id)
    bank.raises = ToolError("declined", "The card is closed.")
    ask(pay(49))
    bank.raises = None
    assert (ask(pay(49)).status, bank.paid[-1]) == ("completed", ("ORD-1", 49))


def test_after_a_rejection_a_smaller_payment_needs_approval_for_a_day(bank, desk, away):
    ask = desk(chat(*bank.tools(approval_when=LARGE)))
    ask.decide(ask(pay(101)), "reject")
    assert "has rejected a payment on the same record" in ask(pay(99)).waiting.message
    ask(pay(1, "ORD-2"))
    away(24 * 3600 + 1)
    ask(pay(2))
    assert amounts(bank) == [1, 2]


@pytest.mark.parametrize("lost", [None, ConnectionError()])
def test_the_same_small_payment_needs_approval(bank, desk, lost):
    ask, bank.raises = desk(chat(*bank.tools(approval_when=LARGE))), lost
    ask(pay(30))
    again, bank.raises = ask(pay(30.0, reason="Asked again")), None
    assert ("the same payment has been made" in again.waiting.message, amounts(bank)) == (
        True,
        [30],
    )
    assert (ask.decide(again, "approve").status, amounts(bank)) == ("completed", [30, 30])


def test_a_payment_in_doubt_counts(bank, desk):
    ask = desk(chat(*bank.tools(approval_when=LARGE)))
    bank.raises = ToolError("timeout", "No answer.")
    assert ask(pay(60)).waiting.kind == "in_doubt"
    assert (ask(pay(60)).waiting.kind, amounts(bank)) == ("approval", [60])


def test_an_undone_payment_does_not_count(bank, desk):
    @tool
    def take_back(refund_id: str) -> str:
        """Reverse a refund."""
        return "ok"

    @tool
    def close_case() -> str:
        """Close the case."""
        raise ToolError("declined", "It is locked.")

    undo = {"tool": take_back, "args": {"refund_id": "results.issue_refund.refund_id"}}
    clerk = Role("Clerk", tools=bank.tools(approval_when=LARGE))
    tasks = [Task(name="job", agent=clerk, description="{text}", undo=undo), Task(tool=close_case)]
    ask = desk(Project(models=MODELS, crews={"main": Crew(tasks)}))
    assert [len(ask(pay(90)).undone) for _ in range(2)] == [1, 1]


def test_of_parts_that_are_proposed_at_once_only_one_is_paid(desk):
    paid, together = [], threading.Barrier(4, timeout=20)

    @tool(effect="read")
    def get_order(order_id: str) -> str:
        """Fetch an order."""
        together.wait()
        return "ok"

    @tool(approval_when=LARGE)
    def issue_refund(order_id: str, amount: float) -> str:
        """Pay a refund."""
        paid.append(amount)
        return "ok"

    ask = desk(chat(get_order, issue_refund))
    both = [("get_order", {"order_id": "ORD-1"}), *pay(60).calls]
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(ask, [Reply(calls=both) for _ in range(4)]))
    assert (paid, sorted(r.status for r in runs)) == ([60], ["completed", *["waiting"] * 3])


class Money(BaseModel):
    amount: Decimal
    currency: str


def in_cents(order_id: str, cents: int) -> None: ...
def nested(order_id: str, money: Money) -> None: ...
def referenced(reference: str, order_id: str, amount: float, card_id: str) -> None: ...
def itemised(order_id: str, amount: float, line_id: str = "") -> None: ...
def invoiced(vendor_id: str, invoice_id: str, amount: float) -> None: ...


def usd(amount):
    return {"amount": amount, "currency": "USD"}


@pytest.mark.parametrize(
    ("function", "options", "first", "second", "status"),
    [
        (
            in_cents,
            {"approval_when": "args.cents / 100 > 100"},
            ("O-1", 6000),
            ("O-1", 4001),
            "waiting",
        ),
        (
            in_cents,
            {"approval_when": "args.cents / 100 > 100"},
            ("O-1", 6000),
            ("O-1", 4000),
            "completed",
        ),
        (
            in_cents,
            {"let": {"sum": "args.cents"}, "approval_when": "sum > 9"},
            ("O-1", 5),
            ("o 1", 5),
            "waiting",
        ),
        (
            nested,
            {"approval_when": "args.money.amount > 100"},
            ("O-1", usd("60")),
            ("O-1", usd(41)),
            "waiting",
        ),
        (referenced, {}, ("R-1", "O-1", 60, "C-1"), ("R-2", "O-1", 60, "C-2"), "waiting"),
        (itemised, {}, ("O-1", 60), ("O-1", 60, "L-1"), "waiting"),
        (itemised, {"once_per": ["order_id", "amount"]}, ("O-1", 60), ("O-1", 61), "waiting"),
        (
            itemised,
            {"once_per": ["order_id", "line_id"]},
            ("O-1", 60, "L-1"),
            ("O-1", 60, "L-2"),
            "waiting",
        ),
        (itemised, {"repeatable": True}, ("O-1", 60), ("O-1", 60), "completed"),
        (invoiced, {}, ("V-1", "I-1", 60), ("V-1", "I-2", 60), "completed"),
    ],
)
def test_what_is_added_up(desk, function, options, first, second, status):
    options = {"approval_when": LARGE} | options
    ask = desk(chat(tool(name="pay", description="Pay.", **options)(function)))
    names = function.__annotations__
    runs = [ask(call("pay", **dict(zip(names, each, strict=False)))) for each in (first, second)]
    assert [each.status for each in runs] == ["completed", status]


def test_what_a_program_pays_without_a_model_is_not_added(bank, start):
    step = Task(tool=bank.tools(approval_when=LARGE)[1], args={"order_id": "'ORD-1'", "amount": 90})
    runtime = start(Project(crews={"main": Crew([step])}))
    assert [runtime.run().status for _ in range(2)] == ["completed"] * 2


def test_a_step_that_pays_what_a_model_chose_is_added(bank, start):
    choose = Task(
        name="choose", agent=Role("Clerk"), description="How much?", output={"amount": "number"}
    )
    args = {"order_id": "'ORD-1'", "amount": "context.choose.amount"}
    step = Task(tool=bank.tools(approval_when=LARGE)[1], args=args)
    project = Project(models=MODELS, crews={"main": Crew([choose, step])})
    runtime = start(project, '{"amount": 90}', repeat_last=True)
    assert [runtime.run().status for _ in range(2)] == ["completed", "waiting"]
