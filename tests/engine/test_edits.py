"""What an edit takes back, and what stands."""

from callsheet import tool
from callsheet.testing import call
from tests.bank import codes, pay, recorder
from tests.chat import chat_with
from tests.engine.test_handoffs import desk, speakers, to


def test_an_edit_cancels_what_waits_after_it_and_nothing_before(bank, serve):
    chat = chat_with(serve, *bank.tools(approval_when="true"))
    before = chat.say("Refund one", pay())
    edited = chat.say("And")
    after = chat.say("Refund two", pay(5, "ORD-2"))
    chat.say("Hello")
    for _ in range(2):  # The second is a retry.
        new = chat.say("But", pay(7, "ORD-3"), replaces=edited.id, idempotency_key="k")
    statuses = [chat.runtime.get(each.id).status for each in (before, after, new)]
    assert (statuses, bank.paid) == (["waiting", "cancelled", "waiting"], [])


def test_an_identification_that_was_edited_away_grants_nothing(start):
    @tool(effect="read", reread=False, requires=["calls.identify.all(c, c.args.who == args.who)"])
    def identify(who: str) -> dict:
        """Identify the customer."""
        return {"lines": [f"LN-{who}"]}

    close, closed = recorder("close", "line", requires=["args.line in results.identify.lines"])
    chat = chat_with(start, identify, close)
    first = chat.say("I am 1", call("identify", who="1"))
    run = chat.say("I am 2", call("close", line="LN-1"), "I cannot.", replaces=first.id)
    later = chat.say("Go on", call("close", line="LN-1"), "I cannot.")
    chat.say("Mine", call("identify", who="2"), call("close", line="LN-2"))
    assert (codes(run) + codes(later), closed) == (["precondition_failed"] * 2, [("LN-2",)])


def test_an_edit_undoes_only_the_hand_offs_that_it_replaces(bank, start):
    chat = desk(bank, start)
    chat.say("Refund", to("billing"))
    typo = chat.say("Helo", to("triage"))
    chat.say("Hello", replaces=typo.id)
    chat.say("Thanks")
    assert speakers(chat) == ["Triage", "Billing", "Billing", "Triage", "Billing", "Billing"]
