"""The author, who is trying a crew out and debugging it."""

import re

from playwright.sync_api import expect

from callsheet.service import prompts
from tests.serve.console.conftest import MARKS
from tests.serve.console.test_approver import refund

pytestmark = MARKS


def test_the_author_follows_a_field_to_its_call_and_reads_a_prompt(staff, site, shop, monkeypatch):
    run, me = refund(site, "ORD-1001"), staff("dev", "run", "read")
    sent = [each["content"] for each in shop.model.requests[-3]["messages"] if each["content"]]
    me.press(me.link("ORD-1001"))
    me.press(me.link("verified by issue_refund.refund_id"))
    step, tree = me.page.locator(".step"), me.page.get_by_role("tree")
    expect(step).to_contain_text(re.compile(r"issue_refund.*42\.5.*args.amount > 0.*R-7"))
    me.press(tree, "ArrowUp")
    expect(step).to_contain_text("100 in, 10 out")
    assert set(sent) < set(step.locator(".turn pre").all_text_contents())
    expect(step).not_to_contain_text("may not be what was sent")
    monkeypatch.setattr(
        prompts, "alternating", lambda body: body | {"messages": body["messages"][1:]}
    )
    me.page.reload()
    expect(step).to_contain_text("This may not be what was sent.Callsheet now words it differently")
    me.reach(tree)
    me.audit()

    # Each of the tasks that ran side by side has its owner, its own steps and its totals.
    me.page.keyboard.press("ArrowLeft")
    expect(step).to_contain_text(re.compile(r"refund.*2 model, 2 tool.*200 in, 20 out.*0\.0009"))
    for task in ("reply", "memo"):
        me.page.keyboard.press("ArrowLeft")
        me.page.keyboard.press("ArrowDown")
        expect(step).to_contain_text(re.compile(f"{task}.*Writer.*1 model, 0 tool", re.I))
    me.press(me.link("Journal"))
    expect(me.page.locator(".event")).to_have_count(len(site.trace(run.id)))
    me.audit()

    me.open("Crews")
    me.press(me.link("refunds", exact=True))
    me.press(me.link("memo"))
    me.sees("Note it.", "A person approves if args.amount > 500")
    first, *beside = (each.bounding_box() for each in me.page.locator(".node").all())
    assert first["y"] < beside[0]["y"] == beside[1]["y"]
    me.audit()


def test_the_author_chats_with_a_crew_and_confirms_its_calls(staff, site, shop, tenant):
    me = staff("dev", "run", "read")
    me.open("Chat")
    me.choose(me.field("Crew"), "desk")
    said = me.page.locator(".bubble")
    me.type(message := me.page.get_by_role("textbox", name="Message"), "Hi")
    me.page.keyboard.press("Enter")
    expect(said).to_have_text(["Hi", "Hello. How can I help?"])
    me.link("Its run").wait_for()
    (talk,) = site.conversations(user := f"console:dev-{tenant}")
    before = site.conversation(user, talk.id).model_dump()
    me.type(message, "Cancel both")
    me.page.route(record := "**/conversations/*", lambda route: route.fulfill(json=before))
    me.lose_reply("**/v1/runs?")
    me.page.keyboard.press("Enter")
    me.sees("Your message may have arrived.")
    me.page.reload()
    me.sees("Your message may have arrived.")
    with me.page.expect_response("**/v1/runs?"):
        me.press(message)
    me.page.unroute(record)
    expect(me.page.locator(".call dd")).to_have_text(["ORD-1001", "ORD-1003"])
    me.audit()
    assert shop.done(tenant) == []
    me.press(me.button("Confirm"))
    expect(said.last).to_have_text("Both orders are cancelled.")
    assert shop.done(tenant) == [("ORD-1001",), ("ORD-1003",)]
    expect(said).to_have_count(6)
    expect(said.nth(4)).to_have_text("Confirmed.")
    expect(me.page.locator(".thread .pill")).to_have_count(0)

    me.lose_reply("**/v1/runs?")
    me.type(message, "Pay it in two parts")
    me.page.keyboard.press("Enter")
    expect(said.last).to_have_text("This is waiting for a member of staff.")
    expect(message).to_be_empty()
    site.cancel(site.runs().runs[0].id)


def test_the_form_takes_nested_and_optional_inputs_exactly(staff, site):
    me = staff("dev", "run", "read")
    me.open("New run")
    me.choose(me.field("Crew"), "orders")
    price, code = me.page.get_by_label("price"), me.field("zip")
    me.type(price, "1,5")
    me.press(me.button("Start run"))
    expect(code).to_be_focused()
    expect(code).to_have_accessible_description(re.compile("This is required"))
    expect(price).to_have_accessible_description(re.compile("Give a number"))
    me.audit()
    me.type(code, "123")
    me.type(me.field("sku"), str(2**60 + 1))
    me.type(price, "19.99")
    me.press(me.button("Add to lines"))
    me.type(me.page.get_by_label("sku").last, "7")
    me.type(price.last, "-1")
    me.choose(me.page.get_by_label("gift").last, "yes")
    me.press(me.button("Start run"))
    expect(price.last).to_have_accessible_description("It must be at least 0.")
    me.type(price.last, "0.1")
    me.page.keyboard.press("Enter")
    expect(code).to_have_accessible_description(re.compile('"123" does not match'))
    me.type(code, "12345")
    with me.page.expect_file_chooser() as chooser:
        me.press(me.field("photo"), "Space")
    chooser.value.set_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"Hi"})
    me.press(me.button("Start run"))
    me.sees("completed", str(2**60 + 1))
    given = site.trace(site.runs().runs[0].id)[0].event.input
    assert given.pop("photo")["file"] == "a.txt"
    assert given == {
        "address": {"zip": "12345"},
        "billing": {"zip": "00000"},
        "lines": [{"sku": 2**60 + 1, "price": 19.99}, {"sku": 7, "price": 0.1, "gift": True}],
        "speed": "slow",
    }
    with me.page.expect_download() as download:
        me.press(me.button("Download a.txt"))
    assert download.value.path().read_bytes() == b"Hi"


def test_a_run_whose_answer_was_lost_is_started_once(staff, site, shop, tenant):
    def fill(person, complaint="Late"):
        person.type(person.field("order_id"), "ORD-1001")
        person.type(person.field("complaint"), complaint)
        person.press(person.button("Start run"))

    me = staff("dev", "run", "read")
    me.open("Crews")
    me.audit()
    me.press(me.link("New run: refunds"))
    me.lose_reply("**/v1/runs?")
    fill(me)
    me.sees("The run may have started.")
    me.page.reload()
    me.sees("The run may have started.")
    fill(me, "Too late")
    me.sees("this differs from it")
    me.press(me.in_dialog("Go back"))
    fill(other := me.other_tab())
    other.sees("completed")
    fill(me)
    me.sees("The same run was started")
    me.audit()
    assert (len(site.runs().runs), len(shop.done(tenant))) == (1, 1)
    me.press(me.in_dialog("Start another"))
    me.sees("the same payment has been made or requested within a day")
    assert (len(site.runs().runs), len(shop.done(tenant))) == (2, 1)


def test_a_flow_shows_its_timers_events_and_undos(staff, site):
    run, me = site.run("returns"), staff("dev", "run", "read", "approve")
    me.open_run(run).sees("Sleeps until", "Waits for back")
    me.press(me.button("Send this event"))
    me.press(me.button("Send event"))
    expect(me.field("weight")).to_have_accessible_description("This is required.")
    me.audit()
    me.type(me.field("weight"), "0")
    me.press(me.button("Send event"))
    me.sees("The event was sent.", re.compile("was passed over.*weight > 0", re.S))
    me.press(me.button("Send this event"))
    me.type(me.field("weight"), "2")
    me.lose_reply("**/events?")
    me.press(me.button("Send event"))
    me.sees("It is not known whether this was done.")
    expect(me.page.locator("button", has_text="Send this event")).to_have_count(0)
    me.press(me.button("Send event"))
    me.sees("so nothing more is sent")
    me.press(me.in_dialog("Go back"))
    me.press(me.button("Approve"))
    me.sees("pay changed nothing. The card was declined.", re.compile("Undone.*by release", re.S))
    expect(me.button("Resume")).to_have_count(0)
    me.press(me.link("Steps"))
    steps = me.page.get_by_role("treeitem")
    expect(steps).to_contain_text([re.compile("book.*undone"), "release", '"weight":2', "timer"])
    me.audit()
    me.press(me.field("Problems only"), "Space")
    expect(steps.filter(has_text='"weight":2')).to_have_count(0)

    me.open("Crews")
    me.press(me.link("returns", exact=True))
    me.sees("if parcel fails", "can be undone")
    me.press(me.link("‹ Crews"))
    me.press(me.link("posts", exact=True))
    me.sees("first, after retry", "after draft, routes", "after good and count, reviewed")
    expect(me.page.locator(".graph path")).to_have_count(5)
    me.audit()


def test_a_page_that_is_behind_sends_no_event_and_resumes_nothing_twice(staff, site):
    run, me = site.run("returns"), staff("dev", "run", "read")
    updates = me.hold(re.compile(r"/timeline\?start"))
    me.open_run(run).press(me.button("Send this event"))
    me.type(me.field("weight"), "3")
    site.send_event("back", data={"weight": 2})
    site.wait(run.id)
    me.press(me.button("Send event"))
    me.sees("so nothing more is sent")
    me.press(me.in_dialog("Go back"))
    updates[0].continue_()
    site.cancel(run.id)

    run = site.run("payouts", {"payees": ["a"]})
    site.wait(site.cancel(run.id).id)
    me.open_run(run).press(me.button("Resume"))
    held = me.hold("**/resume?")
    with me.page.expect_request("**/resume?"):
        me.press(me.in_dialog("Resume"))
    me.page.keyboard.press("Escape")
    me.sees("Sending…")
    held[0].fetch(), held[0].abort()
    me.sees("It is not known whether this was done.")
    assert site.wait(run.id).status == "waiting"
    site.wait(site.cancel(run.id).id)
    me.press(me.in_dialog("Resume"))
    me.sees("The run has already been resumed")
    me.audit()
    assert site.get(run.id).status == "cancelled"
