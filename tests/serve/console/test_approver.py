"""The approver: a backlog, decisions that race or are lost, and writes in doubt."""

import asyncio
import re

import pytest
from playwright.sync_api import expect

from callsheet import Client
from callsheet.contracts.access import Grant
from callsheet.contracts.runs import Submission
from callsheet.service.local import LocalBackend
from tests.flows import DECLINED
from tests.serve.console.conftest import MARKS, SCREENS
from tests.serve.console.shop import MARKUP

pytestmark = MARKS
APPROVER = ("read", "approve")
_UNCOVERED = """(it) => {
    const {x, bottom} = it.getBoundingClientRect();
    return document.elementFromPoint(x + 9, bottom - 2) === it;
}"""


def refund(site, order="ORD-1002", user="ann"):
    return site.run("refunds", {"order_id": order, "complaint": "It arrived broken"}, user=user)


def revoke(service, person):
    keys = service.store.api_keys
    service.call(keys.revoke_key(service.call(keys.find(person.key)).id))


def test_an_approver_works_through_the_inbox(staff, service, site, shop, tenant):
    refund(site), refund(site, "ORD-1003", "bob")
    asking = site.run("desk", message="A lamp, please", user="cy")
    me = staff("ada", *APPROVER)
    me.open("Inbox")
    me.sees("1–3 of 3")
    me.press(me.link("ORD-1002"))
    me.sees("1899.99", "The rule args.amount > 500 sends it", "args.amount > 0", "refunds_clerk")
    me.sees("ann through the key site", "It arrived broken", 'get_order("ORD-1002")', "delivered")
    context, approve = me.page.locator(".context"), me.button("Approve")
    assert context.bounding_box()["y"] < approve.bounding_box()["y"]
    me.audit()
    expect(me.field("Note for")).to_have_accessible_description(re.compile("user may be told"))
    me.type(me.field("Note for the model"), "Goodwill, once")
    assert shop.done(tenant) == []
    me.press(me.button("Approve"))
    me.sees("You approved this: “Goodwill, once”", "issue_refund has run", "R-7")
    assert shop.done(tenant) == [("ORD-1002", 1899.99)]

    me.press(me.link("Next", exact=True))
    me.sees("640.1")
    me.press(me.button("Reject"))
    me.sees("You rejected this.", "issue_refund changed nothing.")
    expect(me.page.locator(".outcome .banner")).to_have_attribute("data-tone", "plain")
    me.page.keyboard.press("j")
    me.press(me.button("Answer"))
    me.sees("Which colour?", "Write something first.")
    me.page.keyboard.type("Blue")
    me.press(me.button("Answer"))
    me.sees("You answered this in the user's place: “Blue”")
    assert site.wait(asking.id).output == "Thank you."
    me.open("Inbox")
    me.sees("Nothing waits")
    assert len(shop.done(tenant)) == 1

    # A second payment's card has the earlier ones, and its own amount stands with its buttons.
    again = site.run("desk", message="Pay it in two parts")
    service.client().freeze("desk")
    try:
        me.open_wait(again).sees("The crew desk is frozen.")
    finally:
        service.client().release("desk")
    me.sees(re.compile(r"Already changed.*amount 20\s.*Other runs.*done.*amount 1899.99", re.S))
    me.reach(me.button("Approve"))
    expect(subject := me.page.locator(".decide .subject")).to_contain_text("amount 1879.99")
    expect(subject).to_be_in_viewport(ratio=1)
    assert 0 < me.button("Approve").bounding_box()["y"] - subject.bounding_box()["y"] < 100
    me.audit()
    site.cancel(again.id)
    me.press(me.link("Run of desk"))
    me.sees(re.compile(r"cancelled by site.{0,12}done issue_refund.{0,30}amount 20", re.S))


def pay_many(service, shop, *sizes):
    """Runs of the tenant `backlog`, each of which waits for so many approvals."""

    async def start():
        grant = Grant(name="batch", tenant="backlog")
        backend = LocalBackend(service.store, shop.compiled, grant=grant)
        inputs = ({"payees": [f"p{n}" for n in range(size)]} for size in sizes)
        ids = [await backend.start(Submission(crew="payouts", input=each)) for each in inputs]
        return await asyncio.gather(*map(backend.wait, ids))

    return service.call(start())


@pytest.fixture(scope="module")
def older_waits(service, shop):
    runs, operator = pay_many(service, shop, *[20] * 41), service.client()
    yield
    for each in runs:
        operator.cancel(each.id)


def test_a_backlog_of_1000_is_counted_and_a_draft_stays(staff, service, shop, older_waits):
    (small,), (large,) = pay_many(service, shop, 20), pay_many(service, shop, 160)
    me, colleague = staff("ada", *APPROVER, tenant="backlog"), service.client()
    me.open("Inbox")
    me.sees("1–25 of 1,000")
    expect(me.link("Inbox").first).to_contain_text("1,000")
    me.audit()
    me.choose(me.field("Order"), "Newest")
    rows, pager = me.page.locator(".waits .brief"), me.page.locator(".pager")
    expect(rows.last).to_have_text("payee p24")
    for offset in range(25, 175, 25):
        me.press(me.link("Next page"))
        expect(rows.first).to_have_text(f"payee p{offset}")
    expect(rows).to_have_text([f"payee p{n}" for n in (*range(150, 160), *range(15))])
    me.press(me.link("payee p152"))
    me.type(note := me.field("Note"), "Half a thou")

    colleague.resume(large.id, "reject", large.waits[0].id)
    expect(pager).to_contain_text("of 840")  # A rejected item fails its run, with the other 159.
    me.sees("What you had written was not sent", "Half a thou")
    me.paste_address("inbox?offset=800")
    me.sees("801–825 of 840")
    me.page.keyboard.press("j")
    me.type(note, "Still typ")
    colleague.cancel(small.id)
    expect(pager).to_contain_text("801–820 of 820")
    me.page.keyboard.type("ing")
    expect(note).to_have_value("Still typing")
    me.page.reload()
    expect(note).to_have_value("Still typing")
    me.audit()
    me.paste_address("inbox?offset=5000")
    me.sees("801–820 of 820")


def test_of_two_approvers_at_once_each_is_told_what_happened(
    staff, service, site, shop, tenant, screen
):
    (other,) = SCREENS.keys() - {screen}
    first, second = staff("ada", *APPROVER, screen=other), staff("ben", *APPROVER)
    for late in ("Approve", "Reject"):
        run = refund(site, user=late)
        first.open_wait(run), second.open_wait(run)
        held = second.hold("**/resume?")
        second.press(second.button(late))
        first.press(first.button("Approve"))
        first.sees("You approved this.", "issue_refund has run")
        second.sees("Sending…")
        held[0].continue_()
        second.sees("Your decision was not recorded.", f"ada-{tenant} approved this.")
    assert shop.done(tenant) == [("ORD-1002", 1899.99)] * 2

    run = site.run("desk", message="A lamp, please")
    second.open_wait(run).type(second.field("The user's answer"), "Red")
    held = second.hold("**/resume?")
    second.press(second.button("Answer"))
    with Client(service.url, second.key) as shares_the_key:
        shares_the_key.resume(run.id, "answer", run.waiting.id, text="Blue")
    second.sees("Sending…")
    held[0].continue_()
    second.sees(re.compile("not recorded.*with your key.*Blue.*was not sent.*Red", re.S))
    second.audit()


def test_a_lost_connection_never_looks_like_success(staff, site, shop, tenant):
    run, me = refund(site), staff("ada", *APPROVER)
    me.open_wait(run).type(me.field("Note for the model"), "Fine")
    me.page.route("**/resume?", lambda proxy: proxy.fulfill(body="<h1>Sign in</h1>"), times=1)
    me.press(me.button("Approve"))
    me.sees("Your decision was not recorded.", "You can send it again.")

    me.page.context.set_offline(True)
    me.press(me.button("Approve"))
    me.sees("It is not known whether your decision was recorded.", "1899.99")
    me.page.wait_for_timeout(50)
    assert me.button("Approve").evaluate(_UNCOVERED)
    expect(me.page.locator(".offline")).to_contain_text("No connection to the service")
    me.audit()
    me.page.context.set_offline(False)
    me.sees("Your decision was not recorded.", "You can send it again.")
    expect(me.page.locator(".offline")).to_be_empty()
    assert shop.done(tenant) == []

    me.lose_reply("**/resume?")
    me.press(me.button("Approve"))
    me.sees("You approved this: “Fine”", "issue_refund has run")
    assert len(shop.done(tenant)) == 1


def test_a_revoked_key_is_shown_no_more_and_its_drafts_stay_in_its_tenant(
    staff, service, site, tenant
):
    run, me = refund(site), staff("ada", "run", *APPROVER)
    me.open("New run")
    me.type(me.field("complaint"), "Private")
    me.open_wait(run).type(me.field("Note for the model"), "Half a thou")
    revoke(service, me)
    me.sees("This key has been revoked.")
    assert "1899.99" not in me.page.content()
    me.audit()
    me.page.keyboard.type("wrong\n")
    me.sees("The service does not know this key.")
    me.key = service.key("reader", tenant=tenant, rights=list(APPROVER))
    me.sign_in_again(me.key)
    expect(me.field("Note for the model")).to_have_value("Half a thou")
    revoke(service, me)
    me.sign_in_again(service.key("eve", tenant="rival"))
    me.open("New run")
    expect(me.field("complaint")).to_be_empty()
    site.cancel(run.id)


def test_a_failed_undo_is_tried_again_and_then_done_by_hand(staff, site, shop, monkeypatch):
    monkeypatch.setitem(shop.depot.broken, "release", DECLINED)
    run = site.run("returns")
    site.resume(run.id, "approve", next(each.id for each in run.waits if each.for_a_person))
    me = staff("ada", *APPROVER).open_run(site.wait(run.id))
    me.sees("'book' could not be undone.", "The card was declined.")
    expect(me.page.get_by_role("group", name="what would it have returned")).to_have_count(0)
    me.audit()
    me.press(me.button("Try again"))
    me.sees("You had it tried again.")
    me.press(me.link("Next", exact=True))
    me.press(me.button("Skip the undo"))
    me.sees("The change stays in effect")
    me.press(me.in_dialog("Go back"))
    me.press(me.button("It was done by hand"))
    me.audit()
    assert site.wait(run.id).undone == []
    me.press(me.in_dialog("It was done by hand"))
    me.sees("You said that the undo was done by hand.", re.compile("Undone.*by hand, by ada", re.S))


def test_a_write_is_approved_twice_runs_is_in_doubt_and_is_settled(
    staff, service, site, shop, tenant
):
    shop.bank.clear()
    given = {"account": 2**60 + 1, "note": f"{MARKUP}\u00ad\u200e1"}
    run, me = site.run("wires", given, user=MARKUP), staff("ada", "run", *APPROVER)
    me.open_run(run)
    me.sees(str(2**60 + 1), MARKUP, "‹U+00AD›", "two different people must approve")
    me.type(me.field("Note"), "Only if it is back")
    me.press(me.button("Approve"))
    me.sees("It still needs another person's approval.")
    expect(me.button("Approve")).to_have_count(0)
    second = staff("ben", *APPROVER).open_wait(run)
    second.sees(f"ada-{tenant} approved this: “Only if it is back”")
    second.press(second.button("Approve"))
    me.sees("transfer is under way.", "It may already have taken effect.")
    me.press(me.button("Cancel run"))
    me.press(me.in_dialog("Cancel run"))
    me.sees("transfer has already begun, and is seen through first.")
    shop.bank.set()
    me.sees("It cannot end until someone says whether transfer happened.", "may have happened")
    me.press(me.link("Next", exact=True))
    me.press(me.button("It happened"))
    expect(me.field("reference")).to_be_focused()
    expect(me.field("fee")).to_have_accessible_description("This is required.")
    me.audit()
    me.type(me.field("reference"), "T-1")
    me.type(me.field("fee"), "0.30")
    me.type(me.field("account"), "7")
    me.press(me.button("It happened"))
    expect(me.field("account")).to_have_accessible_description(re.compile("It is 7, but the call"))
    me.type(me.field("account"), str(given["account"]))
    me.press(me.button("It happened"))
    me.sees("You said that it happened.", "Result, by a person's word")
    me.sees(re.compile(f"Decisions.*You approved this.*ben-{tenant} approved this", re.S))
    result = site.wait(run.id).effects[0].result
    assert result == {"reference": "T-1", "account": given["account"], "fee": 0.3}

    run = site.run("wires", given)
    for each in (site, service.client()):
        each.wait(each.resume(run.id, "approve", run.waiting.id).id)
    site.cancel(run.id)
    me.open_run(run)
    me.press(me.button("It did not happen"))
    me.sees("repeats it if it did happen")
    assert site.wait(run.id).waiting.kind == "in_doubt"
    me.press(me.in_dialog("It did not happen"))
    me.sees("and, a person says, changed nothing.", "None, by a person's word")
    expect(me.main).not_to_contain_text("called again")


@pytest.mark.parametrize("screen", ["phone"])
def test_a_card_tells_what_a_decision_will_do_and_has_done(staff, site, shop, monkeypatch):
    order, me = {"order_id": "O-77"}, staff("ada", "run", *APPROVER)
    me.open_run(site.run("trips", order))
    me.sees(re.compile(r"“Reject” fails the run.\s+release is called, to undo book"))
    expect(me.page.locator(".matter .banner")).to_have_attribute("data-tone", "plain")
    me.type(me.field(re.compile(r"^Note \(")), "Suspected fraud")
    me.press(me.button("Reject"))
    me.press(me.in_dialog("Reject"))
    told = me.page.locator(".outcome")
    expect(told).to_contain_text(re.compile("done release.*never reached hold.*now failed"))
    me.sees(re.compile("Not done.*hold.never reached.*Tasks.*seat.skipped", re.S))

    monkeypatch.setitem(shop.depot.broken, ("pay", "O-77"), TimeoutError())
    me.open_run(run := site.run("trips", order))
    me.sees(re.compile("rejected before.*ada-.* rejected it: “Suspected fraud”", re.S))
    me.audit()
    site.wait(site.resume(run.id, "approve", run.waiting.id).id)
    me.press(me.link("Next", exact=True))
    me.sees("“It did not happen” calls pay again at once.")
    me.press(me.button("It did not happen"))
    me.press(me.in_dialog("It did not happen"))
    expect(told).to_contain_text("pay was tried again.")
    site.wait(site.resume(run.id, "approve", site.wait(run.id).waiting.id).id)
    expect(told).to_contain_text("pay was tried again, and is in doubt again.")
    me.press(me.link("Next", exact=True))
    me.sees("This is attempt 2", "Attempt 1: You said that it did not happen.")
    me.press(me.button("Cancel run"))
    stakes = re.compile("release is called, to undo book.*asked first.*pay stays in effect, if it")
    expect(me.page.get_by_role("dialog")).to_contain_text(stakes)
    me.press(me.in_dialog("Cancel run"))
    me.sees("The run's undos follow this decision.")
    me.type(me.field("result"), "R-4")
    me.press(me.button("It happened"))
    expect(told).to_contain_text("referenceR-4")
    me.press(me.link("Next", exact=True))
    me.sees(
        re.compile(r"starts these undos.{0,40}release is called, to undo book\s+pay stays", re.S)
    )
    me.press(me.button("Approve"))
    expect(told).to_contain_text(re.compile("Since then:done release.*now cancelled"))


def hammer(page, button, seconds):
    """Single clicks on one spot, as from someone who thinks that the first was lost."""
    button.hover()
    expect(button).to_be_enabled()
    box = button.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for _ in range(int(seconds / 0.1)):
        page.mouse.click(*place)
        page.wait_for_timeout(100)
    page.mouse.dblclick(*place)


@pytest.mark.parametrize("screen", ["desktop"])  # The one test with a mouse.
def test_no_click_lands_on_something_that_was_not_seen(staff, site, shop, tenant):
    run = site.run("payouts", {"payees": ["a", "b", "c"]})
    me = staff("ada", "run", *APPROVER).open_wait(run)
    hammer(me.page, me.button("Approve"), 1.3)
    me.sees("You approved this.", "pay_out has run")
    hammer(me.page, me.link("Next", exact=True), 1.3)
    expect(me.page.locator(".matter dd")).to_have_text("b")
    me.reach(me.button("Approve"))
    for _ in range(10):  # The key is held down.
        me.page.keyboard.down("Enter")
        me.page.wait_for_timeout(30)
    me.page.keyboard.up("Enter")
    me.sees("You approved this.", "pay_out has run")

    me.open_run(run)
    hammer(me.page, me.button("Cancel run"), 0.3)
    assert site.get(run.id).status == "waiting"
    hammer(me.page, me.in_dialog("Cancel run"), 1.3)
    me.button("Resume").wait_for()
    assert (site.get(run.id).status, shop.done(tenant)) == ("cancelled", [("a",), ("b",)])
