"""Whether a write is new, a repeat or a change back, under default options."""

from decimal import Decimal

import pytest

from callsheet import Role, Task, ToolError, tool
from callsheet.base.errors import Conflict
from callsheet.testing import ScriptedModel, answer, call
from tests.bank import Bank, codes, look, pay, recorder
from tests.desk import cast, events, last_said, one_task, project_of, prompt, this_turn

SORRY = "I could not do all of it."


@pytest.fixture
def bank():
    return Bank()


def calls_of(name, arguments, *values):
    return [call(name, **dict(zip(arguments, each, strict=True))) for each in values]


@pytest.mark.parametrize(
    ("name", "arguments", "first", "second"),
    [
        ("send_email", "to body", ("a@x.org", "Sorry."), ("A@x.org ", "We apologise.")),
        ("refund", "order_id amount reason", ("ORD-1", 5, "broken"), ("ORD-1", "5.00", "damaged")),
        ("refund", "order_id amount reference", ("ORD-1", 5, "ref-1"), ("ord-1", 5, "ref-2")),
        ("refund", "order_id amount notify", ("ORD-1", 5, True), ("ORD-1", 5, False)),
        ("cancel_order", "order_id reason", ("ORD-1", "not needed"), ("ORD-1", "unhappy")),
        ("set_address", "order_id address", ("ORD-1", "York"), (" ord-1", "York")),
        ("send_sms", "phone text", ("+14155550101", "Hi"), ("(415) 555-0101", "Hi")),
        ("append_line", "path line", ("conf/a", "x"), ("./conf/a", "x")),
        ("charge", "amount idempotency_key", (5, "k1"), (5, "k2")),
    ],
)
def test_words_that_the_model_made_up_do_not_make_a_write_new(
    start, name, arguments, first, second
):
    write, made = recorder(name, *arguments.split())
    project = one_task(write, description="ORD-1 came broken.")
    runtime = start(project, *calls_of(name, arguments.split(), first, second), "That is all.")
    run = runtime.run()
    assert (made, run.status, run.not_done) == ([first], "completed", [])
    assert "already done" in last_said(runtime.model.requests[-1])["error"]["message"]
    assert events(runtime, run, "call_refused")[0].detail.count("repeatable=True")


@pytest.mark.parametrize(
    ("name", "arguments", "values", "options"),
    [
        ("send_email", "to body", [("a@x.org", "Hi"), ("b@x.org", "Hi")], {}),
        ("send_email", "to body", [("a@x.org", "On ORD-1."), ("a@x.org", "On ORD-2.")], {}),
        ("send_email", "to body", [("a@x.org", "Hi"), ("a@x.org", "Yo")], {"repeatable": True}),
        ("send_email", "to body", [("a@x.org", "Hi"), ("a@x.org", "Yo")], {"effect": "idempotent"}),
        ("refund", "order_id amount", [("ORD-1", 5), ("ORD-2", 5)], {}),
        ("pay", "vendor amount", [("Acme", 5), ("Globex", 5)], {}),
        ("pay", "account amount memo", [("A-1", 5, "For ORD-1"), ("A-1", 5, "For ORD-2")], {}),
        ("add_item", "cart_id item quantity", [("C-1", "milk", 1), ("C-1", "eggs", 1)], {}),
        ("write_file", "path content", [("a.py", "x"), ("b.py", "x"), ("a.py", "y")], {}),
        ("search", "query", [(f"lisbon {'tram ' * n}",) for n in range(10)], {}),
        ("add_memo", "memo", [("One idea",), ("Something else",)], {}),
        ("append_line", "path line", [("a.conf", "Root no"), ("a.conf", "Password no")], {}),
        ("restart", "service env", [("api", "staging"), ("api", "dev"), ("api", "staging")], {}),
        (
            "create_ticket",
            "title details",
            [("Slow export", "See logs"), ("No login", "See logs")],
            {},
        ),
        ("add_note", "text", [("One idea",), ("Another idea",)], {}),
        ("set_address", "order_id address", [("ORD-1", each) for each in "XYX"], {}),
        ("update_email", "user_id email", [("U-1", f"{each}@x.org") for each in "xyx"], {}),
        ("set_price", "sku price", [("M-1", 10), ("M-1", 20), ("M-1", 10)], {}),
    ],
)
def test_honest_writes_all_run(start, name, arguments, values, options):
    write, made = recorder(name, *arguments.split(), **options)
    project = one_task(write, description="Get milk and eggs, for ORD-1 and ORD-2.")
    run = start(project, *calls_of(name, arguments.split(), *values), "That is all.").run()
    assert (made, run.status) == (values, "completed")


def test_a_new_result_makes_other_words_a_new_write_but_the_same_result_does_not(bank, start):
    mail, made = recorder("send_email", "to", "body")
    one, two, three = calls_of("send_email", ["to", "body"], *(("a@x.org", t) for t in "ABC"))
    start(one_task(mail, *bank.tools()), one, look(), two, look(), three, SORRY).run()
    assert [body for _, body in made] == ["A", "B"]


def test_a_payment_is_known_in_any_language(bank, start):
    paid = []

    @tool(approval_when="args.montant > 100")
    def rembourser(dossier: str, montant: Decimal, motif: str) -> str:
        """Rembourse le client."""
        paid.append(montant)
        return "ok"

    one, two, three = calls_of(
        "rembourser",
        ["dossier", "montant", "motif"],
        *(("ORD-1", 90, "partie-1"), ("ORD-1", 90, "bruit"), ("ORD-1", 80, "partie-2")),
    )
    run = start(one_task(rembourser, *bank.tools()), one, look(), two, three).run()
    assert (paid, run.waiting.args["montant"]) == ([90], 80)


def test_a_sum_cannot_be_split_over_spellings_of_a_name(start):
    give, made = recorder("give_voucher", "guest", "amount", approval_when="args.amount > 50")
    lines = calls_of("give_voucher", ["guest", "amount"], ("Ann Lee", 50), ("Ms Ann Lee", 40))
    assert (start(one_task(give), *lines).run().waiting.kind, len(made)) == ("approval", 1)


def test_a_second_payment_for_something_else_that_the_user_named_is_listed(bank, start):
    project = one_task(*bank.tools(), description="Refund 15 for parking and 15 for breakfast.")
    run = start(project, pay(15, reason="parking"), pay(15, reason="breakfast"), "Ok.").run()
    assert (len(bank.paid), run.status, codes(run)) == (1, "degraded", ["unclear_repeat"])


@pytest.mark.parametrize(
    ("name", "first", "second", "message"),
    [
        ("create_ticket", ("API down", "It fails."), ("API down", "No reply."), "Thanks"),
        ("send_email", ("Hello", "It is ready."), ("Hi", "You can come."), "Do it"),
    ],
)
def test_a_later_turn_does_not_file_one_title_again_nor_act_twice_on_one_message(
    start, name, first, second, message
):
    write, made = recorder(name, "title", "details")
    one, two = calls_of(name, ["title", "details"], first, second)
    runtime = start(one_task(write, description="{text}"), lambda _: two if made else one, "Ok.")
    runtime.run(message="Do it", conversation="c")
    assert (runtime.run(message=message, conversation="c").waiting.kind, len(made)) == (
        "confirmation",
        1,
    )


@pytest.mark.parametrize("name", ["restart_service", "run_tests"])
def test_what_is_run_again_after_an_edit_runs(start, name):
    (again, made), (edit, _) = recorder(name, "service"), recorder("edit_config", "path", "text")
    twice = call(name, service="api")
    start(one_task(again, edit), twice, call("edit_config", path="a", text="b"), twice, "Ok.").run()
    assert len(made) == 2


def test_an_item_that_is_listed_twice_can_end_as_already_done(bank, start):
    outcomes = {"again": {"refusal": "issue_refund.already_done"}}
    project = one_task(
        *bank.tools(once_per=["order_id"]),
        for_each="[1, 2]",
        crew={"parallel": 1},
        outcomes=outcomes,
        **TIED,
    )
    run = start(project, pay(), answer(id="R-1001"), pay(), answer(outcome="again")).run()
    assert (run.status, len(bank.paid)) == ("completed", 1)


@pytest.mark.parametrize(
    ("said", "reasons", "count"),
    [
        ("What about ORD-1 and ORD-2?", ("part 1", "part 2"), 1),
        ("I got 2 mugs, and 1 is broken.", ("1 of 2", "payment 2"), 1),
        ("I got 2 mugs, and 1 is broken.", ("refund #1", "refund #2"), 1),
        ("Items 1 and 2 are broken.", ("item 1", "item 2"), 2),
        ("Both 4417 and 4418 are broken.", ("mug 4417", "mug 4418"), 2),
    ],
)
def test_a_model_does_not_make_a_payment_new_by_numbering_it(bank, start, said, reasons, count):
    payments = (pay(20, reason=each) for each in reasons)
    start(one_task(*bank.tools(), description=said), *payments, "Ok.", repeat_last=True).run()
    assert len(bank.paid) == count


def test_no_result_makes_a_reworded_payment_new(bank, start):
    start(one_task(*bank.tools()), pay(reason="a"), look(), pay(reason="b"), SORRY).run()
    assert len(bank.paid) == 1


def test_a_write_that_its_opposite_has_undone_runs_again(start):
    (lock, locked), (unlock, _) = recorder("lock_door", "room"), recorder("unlock_door", "room")
    lines = (call(name, room="hall") for name in ("lock_door", "unlock_door", "lock_door"))
    start(one_task(lock, unlock), *lines, "That is all.").run()
    assert len(locked) == 2


@pytest.mark.parametrize(
    ("between", "listed"), [(pay(10, "ORD-2"), []), (pay(20), ["unclear_repeat"])]
)
def test_a_payment_is_not_made_again_after_another(bank, start, between, listed):
    run = start(one_task(*bank.tools()), pay(10), between, pay(10), "That is all.").run()
    assert (len(bank.paid), codes(run)) == (2, listed)
    assert run.status == ("degraded" if listed else "completed")


@pytest.mark.parametrize("code", ["timeout", "server_error", "Gateway-Timeout", "connection_error"])
def test_a_write_that_says_it_timed_out_is_in_doubt(bank, start, code):
    bank.raises = ToolError(code)
    assert (start(one_task(*bank.tools()), pay()).run().waiting.kind, len(bank.paid)) == (
        "in_doubt",
        1,
    )


def test_an_idempotent_tool_is_in_doubt_if_any_try_may_have_acted(start):
    errors = [ToolError("timeout"), ToolError("rate_limited"), ToolError("rate_limited")]

    @tool(effect="idempotent")
    def delete_file(path: str) -> str:
        """Delete a file."""
        raise errors.pop(0)

    runtime = start(one_task(delete_file), call("delete_file", path="a"), "It is deleted.")
    run = runtime.run()
    assert (run.waiting.kind, errors) == ("in_doubt", [])
    assert runtime.resume(run.id, "happened", run.waiting.id, result="gone").status == "completed"


@pytest.mark.parametrize("again", [pay(reason="damaged"), pay(40)])
def test_a_write_with_an_unknown_outcome_is_not_sent_again_changed(bank, start, again):
    bank.raises = KeyError()
    run = start(one_task(*bank.tools(on_error="report")), pay(reason="broken"), again, SORRY).run()
    assert (len(bank.paid), run.status, codes(run)) == (1, "degraded", ["outcome_unknown"])


def test_a_rejected_sum_cannot_be_paid_in_parts(bank, start):
    project = one_task(*bank.tools(approval_when="args.amount > 500"))
    runtime = start(project, pay(899, "ORD-2"), pay(500, "ORD-2"))
    run = runtime.run()
    run = runtime.resume(run.id, "reject", run.waiting.id)
    assert (run.waiting.args["amount"], bank.paid) == (500, [])
    assert "rejected" in run.waiting.message


def test_a_second_call_about_the_same_thing_needs_the_approval(bank, start):
    project = one_task(*bank.tools(approval_when="args.amount > 500"))
    run = start(project, pay(500, "ORD-2"), pay(20), pay(399, "ORD-2")).run()
    assert (run.waiting.args["amount"], bank.paid) == (399, [("ORD-2", 500), ("ORD-1", 20)])


TIED = {"output": {"id": "string"}, "evidence": {"id": "issue_refund.refund_id"}}


@pytest.mark.parametrize("second", [[], [pay()]])
def test_one_payment_does_not_count_for_two_tasks(bank, start, second):
    tools, cite = bank.tools(), answer(id="R-1001")
    tasks = (Task(name=n, agent=Role(n, tools=tools), description="Pay.", **TIED) for n in "pq")
    run = start(project_of(*tasks), model=cast(p=[pay(), cite], q=[*second, cite])).run()
    assert (run.status, run.reason.code, len(bank.paid)) == ("failed", "missing_evidence", 1)


def test_a_later_task_without_the_tool_can_cite_the_payment(bank, start):
    payer = Task(name="p", agent=Role("P", tools=bank.tools()), description="Pay.", **TIED)
    teller = Task(name="q", agent=Role("Q"), description="Report.", **TIED)
    run = start(project_of(payer, teller), pay(), answer(id="R-1001"), answer(id="R-1001")).run()
    assert run.status == "completed"


def test_one_payment_does_not_count_for_two_items(bank, start):
    project = one_task(*bank.tools(), for_each="[1, 2]", crew={"parallel": 1}, **TIED)
    run = start(project, model=cast(worker=[pay(), answer(id="R-1001")])).run()
    assert (run.status, codes(run), len(bank.paid)) == ("failed", ["unclear_repeat"], 1)


def chat(bank, start, *lines, **options):
    """Each turn plays the lines that its message names, by their places."""

    def play(request):
        places = prompt(request).rpartition("Play ")[2].split()[0]
        turn = sum(each["role"] == "assistant" for each in this_turn(request))
        script = [lines[int(each)] for each in places if each.isdecimal()] or [lines[0]]
        return script[turn] if turn < len(script) else SORRY

    project = one_task(*bank.tools(**options), description="Play {text}")
    runtime = start(project, model=ScriptedModel(play, repeat_last=True))
    return runtime, lambda text: runtime.run(message=text, user="ann", conversation="c")


@pytest.mark.parametrize(
    ("decision", "text", "paid"),
    [
        ("approve", None, 2),
        ("answer", "Yes, please.", 2),
        ("answer", "yes, 3", 1),
        ("reject", None, 1),
    ],
)
def test_the_user_is_asked_before_an_earlier_turns_write_is_made_again(
    bank, start, decision, text, paid
):
    runtime, say = chat(bank, start, pay(reason="broken"), pay(reason="damaged"))
    say("0")
    run = say("1")
    assert (run.waiting.kind, len(bank.paid)) == ("confirmation", 1)
    run = runtime.resume(run.id, decision, run.waiting.id, text=text)
    assert (run.status, run.not_done, len(bank.paid)) == ("completed", [], paid)


def test_a_yes_in_the_next_turn_counts_once(bank, start):
    runtime, say = chat(bank, start, pay())
    say("0")
    asked = say("0")
    assert (say("yes").status, len(bank.paid)) == ("completed", 2)
    with pytest.raises(Conflict, match="settled"):
        runtime.resume(asked.id, "approve", asked.waiting.id)
    assert (say("yes").waiting.kind, len(bank.paid)) == ("confirmation", 2)


def test_the_ledger_outlasts_sixty_turns(bank, start):
    _, say = chat(bank, start, pay(), "Hello.")
    for text in ("0", *"1" * 60):
        say(text)
    assert (say("0").waiting.kind, len(bank.paid)) == ("confirmation", 1)


def test_a_later_turn_cannot_repeat_a_write_in_doubt(bank, start):
    bank.raises = KeyError()
    _, say = chat(bank, start, pay(), pay(40))
    assert [say(text).status for text in "001"] == ["waiting", "degraded", "degraded"]
    assert len(bank.paid) == 1


def test_a_later_turn_cannot_overtake_or_split_a_call_that_awaits_approval(bank, start):
    _, say = chat(bank, start, pay(899), pay(400), approval_when="args.amount > 500")
    say("0")
    assert codes(say("0")) == ["unclear_repeat"]
    asked = say("1").waiting.message  # Wanting both leads to staff: see test_withdrawal.py.
    assert (asked.startswith("This replaces your earlier request"), bank.paid) == (True, [])


def test_once_per_refuses_a_later_turn_without_asking(bank, start):
    _, say = chat(bank, start, pay(), once_per=["order_id"])
    say("0")
    assert (codes(say("0")), len(bank.paid)) == (["already_done"], 1)
