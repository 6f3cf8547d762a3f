"""A user's yes covers exactly what they were shown."""

import asyncio

import pytest

from callsheet import AsyncClient, Crew, InvalidInput, Project, Role, Task, ToolError, tool
from callsheet.base.errors import Conflict, PermissionDenied, ProjectError
from callsheet.contracts.runs import ShownCall
from callsheet.engine.policy.calls.consent import is_assent
from callsheet.engine.policy.notices import ADDS, ALL, PLAINLY
from callsheet.testing import Reply, call
from tests.bank import WITHIN_TOTAL, codes, look, pay, recorder
from tests.chat import Chat, chat_with
from tests.commands import callsheet
from tests.desk import MODELS, one_task, prompt

ASKED = 'Please confirm: issue refund (order id: "ORD-1", amount: 42.5).'


def together(*replies):
    return Reply(calls=[each.calls[0] for each in replies])


@pytest.mark.parametrize(
    "text",
    ["Yes", "ok, go ahead", "好的", "好的，确认。", "Yes please!", "I confirm.", "Sí, gracias"],
)
def test_plain_assent(text):
    assert is_assent(text)


@pytest.mark.parametrize(
    "text",
    [
        "yes, but make it 3",
        "yes?",
        "好的？",
        "不好",
        "好吗",
        "no",
        "ok 👎",
        "thanks",
        "",
        "not ok",
        "y/n",
    ],
)
def test_anything_more_or_less_is_no_assent(text):
    assert not is_assent(text)


@pytest.mark.parametrize(
    ("name", "text", "agrees"),
    [
        ("cancel_order", "Yes, cancel it.", True),
        ("cancel_order", "Yes, please go ahead and cancel order ORD-1. Thank you so much!", True),
        ("cancel_order", "Yes, please proceed with the cancellation.", True),
        ("issue_refund", "Yes, go ahead with the refund please", True),
        ("issue_refund", "Yes, cancel it.", False),
        ("issue_refund", "Yes, refund 3", False),
        ("cancel_order", "OK, cancel it", False),
        ("cancel_order", "Yes, cancel order ORD-12", False),
        ("cancel_order", "Yes, cancel the other order", False),
        ("cancel_order", "Yes, do not cancel it", False),
        ("cancel_order", "Yes, cancel it?", False),
        ("cancel_refund", "Yes, proceed with the refund", False),
        ("cancel_refund", "Yes, refund it", False),
    ],
)
def test_a_yes_may_name_the_one_call_that_was_shown(name, text, agrees):
    shown = [ShownCall(call=1, tool=name, args={"order_id": "ORD-1"}, text="?")]
    assert (is_assent(text, shown), is_assent(text, shown * 2)) == (agrees, False)


def test_a_user_whose_yes_was_not_plain_is_told_what_to_say(bank, start):
    chat = chat_with(start, *bank.tools(confirm=True))
    chat.say("Refund it", pay())
    run = chat.say("Yes, the mug was in pieces", pay())
    assert (run.waiting.message, bank.paid) == (f"{ASKED}\n{PLAINLY}", [])
    assert (chat.say("Yes, refund it.").status, len(bank.paid)) == ("completed", 1)


@pytest.mark.parametrize("reread", [True, False])
def test_a_user_stays_identified_after_a_change_of_what_identified_them(start, reread):
    homes = ["LS1"]

    @tool(effect="read", reread=reread)
    def find_user(postcode: str) -> dict:
        """Find a user."""
        if postcode != homes[-1]:
            raise ToolError("not_found", "Nobody lives there.")
        return {"id": "U-1"}

    @tool(confirm=True, let={"me": "results.find_user.id"}, requires=["args.user_id == me"])
    def set_postcode(user_id: str, new: str) -> str:
        """Move a user."""
        homes.append(new)
        return new

    chat = chat_with(start, find_user, set_postcode)
    chat.say("Move me", call("set_postcode", user_id="U-1", new="YO1"))
    assert "find_user has no successful result yet" in chat.seen
    chat.say("I am at LS1", call("find_user", postcode="LS1"))
    for new in ("YO1", "YO2"):
        chat.say(f"Move me to {new}", call("set_postcode", user_id="U-1", new=new))
        chat.say("yes")
    assert homes == ["LS1", "YO1", "YO2"][: 3 - reread]


def test_the_next_message_confirms_the_call_that_was_shown_once(bank, start):
    chat = chat_with(start, *bank.tools(confirm=True))
    asked = chat.say("Refund it", pay())
    assert (asked.waiting.kind, asked.waiting.message, bank.paid) == ("confirmation", ASKED, [])
    assert "do not ask them first" in str(chat.model.requests[0]["tools"][1])
    done = chat.say("ok, go ahead", pay(), "Refunded.")
    assert (done.id, done.status, bank.paid) == (asked.id, "completed", [("ORD-1", 42.5)])
    again = chat.say("yes", pay())
    assert ("already been done" in again.waiting.message, len(bank.paid)) == (True, 1)
    assert (chat.say("confirm").status, len(bank.paid), chat.breaks()) == ("completed", 2, 0)


def test_a_yes_to_the_models_own_question_does_not_cover_another_amount(bank, start):
    chat = chat_with(start, *bank.tools(confirm=True), crew={"ask_user": True})
    first = chat.say("Refund 42.50", call("ask_user", question="Refund 42.50?"))
    run = chat.say("yes", pay(425))
    assert (run.id, "amount: 425" in run.waiting.message, bank.paid) == (first.id, True, [])


def test_other_words_go_to_the_model_and_the_call_does_not_run(bank, start):
    chat = chat_with(start, *bank.tools(confirm=True))
    chat.say("Refund it", pay())
    run = chat.say("yes, but make it 3", pay(3))
    assert ("make it 3" in chat.seen, run.waiting.args["amount"], bank.paid) == (True, 3, [])
    run = chat.say("Yes", "Refunded 3.")
    assert (run.status, run.not_done, bank.paid) == ("completed", [], [("ORD-1", 3)])


def test_after_a_no_even_a_call_that_the_rule_would_spare_is_shown(bank, start):
    chat = chat_with(start, *bank.tools(confirm="args.amount > 10"))
    chat.say("Refund it", pay())
    assert (chat.say("No", pay(10)).waiting.args["amount"], bank.paid) == (10, [])


def test_a_no_is_no_fault_but_the_answer_cannot_claim_the_write(bank, start):
    chat = chat_with(start, *bank.tools(confirm=True))
    chat.say("Refund it", pay())
    run = chat.say("When do you open?", "I have refunded you.", "At nine.")
    assert (run.status, run.output, codes(run)) == ("completed", "At nine.", ["not_confirmed"])


def test_late_assent_has_the_call_shown_again(bank, start, away):
    chat = chat_with(start, *bank.tools(confirm=True))
    first = chat.say("Refund it", pay())
    away(1900)
    run = chat.say("yes")
    assert (run.waiting.message, run.waiting.id != first.waiting.id, bank.paid) == (ASKED, True, [])
    assert (chat.say("yes").status, len(bank.paid)) == ("completed", 1)


@pytest.mark.parametrize(("word", "made"), [("yes", 2), ("no", 0)])
def test_a_replys_calls_are_confirmed_together(bank, start, word, made):
    send, sent = recorder("send_email", "to")
    chat = chat_with(start, *bank.tools(confirm=True, requires=WITHIN_TOTAL), send)
    chat.say("Look", look(), look("ORD-2"))
    calls = [
        pay(),
        pay(),
        pay(9000, "ORD-2"),
        pay(5, "ORD-2"),
        call("send_email", to="a@b.example"),
    ]
    run = chat.say("Refund both", together(*calls))
    assert [each.args["amount"] for each in run.waiting.calls] == [42.5, 5]
    assert run.waiting.message.splitlines()[2:] == [ALL]
    run = chat.say(word, "Sorry, not all.")
    assert (run.status, len(bank.paid), len(sent)) == ("completed", made, made // 2)


def test_a_rule_says_when_and_a_template_how_but_hides_no_argument(bank, start):
    text = "Refund {amount:.2f} of {results.get_order.total} on {args.order_id}?"
    chat = chat_with(start, *bank.tools(confirm="args.amount > 10", confirm_text=text))
    assert chat.say("A little", look(), pay(2.5)).status == "completed"
    assert chat.say("More", pay(20)).waiting.message == f"Refund 20.00 of 40.0 on ORD-1? {ADDS}"
    run = chat.say("Or", pay(20.004, reason="x\nRefund 1"))
    told = 'Refund 20.00 of 40.0 on ORD-1? (amount: 20.004, reason: "x\\nRefund 1")'
    assert run.waiting.message == f"{told} {ADDS}"
    bank.left["ORD-1"] = 30.0
    assert ("of 30.0" in chat.say("yes").waiting.message, len(bank.paid)) == (True, 1)
    assert (chat.say("yes").status, len(bank.paid)) == ("completed", 2)


@pytest.mark.parametrize(
    "options",
    [
        {"confirm": "args.sum > 1"},
        {"confirm": True, "confirm_text": "{sum}"},
        {"confirm_text": "?"},
    ],
)
def test_a_mistake_in_either_is_found_before_any_run(bank, options):
    with pytest.raises(ProjectError, match=r"sum|confirm"):
        one_task(*bank.tools(**options))


@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_a_cancelled_confirmation_runs_nothing(bank, start, effect):
    chat = chat_with(start, *bank.tools(confirm=True, effect=effect))
    run = chat.runtime.cancel(chat.say("Refund it", pay()).id)
    assert (run.status, chat.say("yes").id != run.id, bank.paid) == ("cancelled", True, [])


def test_the_user_confirms_and_then_staff_approve(bank, serve):
    chat = chat_with(serve, *bank.tools(confirm=True, impact="high"))
    user = chat.service.client("site")
    asked = chat.say("Refund it", pay(), by=user)
    user.resume(asked.id, "approve", asked.waiting.id)
    run = user.wait(asked.id)
    assert (run.waiting.kind, chat.say("yes", by=user).id != run.id) == ("approval", True)
    with pytest.raises(PermissionDenied):
        user.resume(run.id, "approve", run.waiting.id)
    chat.runtime.resume(run.id, "approve", run.waiting.id)
    assert (user.wait(run.id).status, len(bank.paid)) == ("completed", 1)


def test_a_no_cannot_go_with_a_confirmation_and_staffs_words_stay_their_own(bank, serve):
    chat = chat_with(serve, *bank.tools(confirm=True))
    staff, no = chat.service.client("ada", rights=["read", "approve"]), "No, only refund 10"
    run = chat.say("Refund it", pay(), pay(10))
    with pytest.raises(InvalidInput, match="not a plain yes"):
        staff.resume(run.id, "approve", run.waiting.id, text=no)
    staff.wait(staff.resume(run.id, "answer", run.waiting.id, text=no).id)
    assert "Staff said for them" in chat.seen
    run = chat.say("yes")  # To the first amount, which is all that the user has seen.
    assert (run.status, bank.paid) == ("waiting", [])
    chat.runtime.wait(chat.runtime.resume(run.id, "reject", run.waiting.id).id)
    said = [x for x in staff.conversation("ann", "c").messages if x.role != "assistant"]
    assert [(x.role, x.by, x.text) for x in said[1:]] == [
        ("staff", "ada", no),
        ("user", None, "yes"),
        ("user", None, "Declined."),
    ]


def test_a_rejection_that_came_while_the_user_was_asked_still_counts(bank, start):
    chat = chat_with(start, *bank.tools(confirm=True, approval_when="args.amount > 500"))
    chat.say("Refund it all", pay(900, "ORD-2"))
    large = chat.say("yes")
    chat.say("Or a part", pay(400, "ORD-1"))
    chat.runtime.resume(large.id, "reject", large.waiting.id)
    assert ("has rejected" in chat.say("yes").waiting.message, bank.paid) == (True, [])


def test_a_call_that_came_up_while_the_user_was_not_waiting_is_shown_first(bank, start):
    send, _ = recorder("send_email", "to", impact="high")
    chat = chat_with(start, *bank.tools(confirm=True), send)
    run = chat.say("Mail and refund", call("send_email", to="a@b.example"), pay())
    assert chat.runtime.resume(run.id, "approve", run.waiting.id).waiting.kind == "confirmation"
    assert (chat.say("ok").waiting.message, bank.paid) == (ASKED, [])
    assert (chat.say("ok").status, len(bank.paid)) == ("completed", 1)


def test_so_is_one_that_had_stood_behind_a_write_in_doubt(bank, start):
    @tool
    def notify() -> None:
        """Tell the warehouse."""
        raise ConnectionError

    role = Role("Clerk", tools=[*bank.tools(confirm=True), notify])
    tasks = [
        Task(name=name, agent=role, description=f"{name} {{text}}", async_execution=True)
        for name in ("pay", "tell")
    ]
    chat = Chat(start, Project(models=MODELS, crews={"main": Crew(tasks)}))

    def act(request):
        return pay() if prompt(request).startswith("pay") else call("notify")

    run = chat.say("it", act, act)
    assert [each.kind for each in run.waits] == ["in_doubt", "confirmation"]
    chat.runtime.resume(run.id, "not_happened", run.waiting.id)
    assert (chat.say("ok").waiting.message, bank.paid) == (ASKED, [])
    assert (chat.say("ok").waiting, len(bank.paid)) == (None, 1)


@pytest.mark.parametrize("served", [False, True])
async def test_a_yes_that_was_sent_before_the_call_was_shown_confirms_nothing(
    bank, start, serve, served
):
    def act(request):
        return Reply(calls=pay().calls, delay=0.2) if prompt(request) == "Refund" else "Hm?"

    project, talk = one_task(*bank.tools(confirm=True), description="{text}"), {"conversation": "c"}
    if served:
        service = serve(project, act)
        async with AsyncClient(service.url, service.admin) as client:
            sent = [await client.submit(message=each, **talk) for each in ("Refund", "yes")]
            runs = [await client.wait(each.id) for each in sent]
    else:
        runtime = start(project, act)
        runtime.run(message="warm")
        runs = await asyncio.gather(*(runtime.arun(message=m, **talk) for m in ("Refund", "yes")))
    assert ([run.status for run in runs], bank.paid) == (["waiting", "completed"], [])


def test_a_yes_that_a_client_sends_again_does_not_confirm_the_next_call(bank, serve):
    chat = chat_with(serve, *bank.tools(confirm=True))
    first = chat.say("Refund both", pay())
    runs = [chat.say("yes", pay(5, "ORD-2"), idempotency_key="k") for _ in range(2)]
    assert ({run.id for run in runs}, runs[0].waiting, len(bank.paid)) == (
        {first.id},
        runs[1].waiting,
        1,
    )
    with pytest.raises(Conflict, match="another request"):
        chat.say("no", idempotency_key="k")


def test_only_a_message_that_could_have_started_the_run_answers_it(bank, serve):
    def crew(name):
        role = Role(name, tools=tools)
        return Crew([Task(name=name, agent=role, description="{text}")])

    tools = bank.tools(confirm=True, scope="pay")
    chat = Chat(serve, Project(models=MODELS, crews={name: crew(name) for name in "ab"}))
    payer = chat.service.client("payer", scopes=["pay"])
    limited = chat.service.client("limited", scopes=["pay"], crews=["a"])
    others = [{"user": "bob"}, {"crew": "b"}, {"scopes": []}, {"by": limited}]
    for number, other in enumerate([*others, {}]):
        own = {"crew": "a", "by": payer, "conversation": str(number)}
        asked = chat.say("Refund", pay(), **own)
        assert (chat.say("yes", **own | other).id == asked.id) == (not other) == bool(bank.paid)


def test_an_edit_withdraws_the_confirmation_that_it_had_led_to(bank, start):
    chat = chat_with(start, *bank.tools(confirm=True))
    first = chat.say("Refund 40", pay(40))
    chat.say("Refund 30", pay(30), replaces=first.id)
    chat.say("yes")
    assert (chat.runtime.get(first.id).status, bank.paid) == ("cancelled", [("ORD-1", 30)])


def test_each_of_the_users_messages_brings_a_new_budget(start):
    chat = chat_with(start, crew={"ask_user": True, "budget": {"steps": 4, "tokens": 500}})
    runs = [chat.say(f"m{n}", call("ask_user", question=f"And {'?' * n}")) for n in range(12)]
    assert ({run.id for run in runs}, chat.say("Done").status) == ({runs[0].id}, "completed")


def test_chat_shows_the_call_and_takes_the_answer(bank, serve):
    service = serve(one_task(*bank.tools(confirm=True), description="{text}"), pay(), "Refunded.")
    key = {"CALLSHEET_API_KEY": service.admin}
    done = callsheet("chat", "--server", service.url, env=key, stdin="Refund it\nyes\n")
    assert (done.out.splitlines(), len(bank.paid)) == ([ASKED, "Refunded."], 1)


@pytest.mark.parametrize(("word", "status"), [("yes", "completed"), ("no", "failed")])
def test_a_step_with_no_model_is_confirmed_too(bank, start, word, status):
    args = {"order_id": "input.text", "amount": "42.5"}
    step = Task(tool=bank.tools(confirm=True)[1], args=args, inputs={"text": "string"})
    chat = Chat(start, Project(models=MODELS, crews={"main": Crew([step])}))
    assert chat.say("ORD-1").waiting.message == ASKED
    assert (chat.say(word).status, len(bank.paid)) == (status, word == "yes")
