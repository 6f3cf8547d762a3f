"""The support agent, who has a customer on the line."""

import re
from datetime import date, timedelta

from playwright.sync_api import expect

from tests.serve.console.conftest import MARKS
from tests.serve.console.test_approver import refund

pytestmark = MARKS


def test_support_finds_a_run_and_reads_what_was_and_was_not_done(staff, site):
    paid = refund(site, "ORD-1001", "annika.berg")
    talk = {"user": "annika.berg", "conversation": "c1"}
    site.run("desk", message="Hi there", **talk)
    site.run("desk", message="Refund my teapot", **talk)
    site.run("desk", message="Hi", user="bob")
    me = staff("sam", "read")
    rows = me.page.locator("tbody tr")
    expect(rows).to_have_count(4)
    none, refused = "No tool changed anything", re.compile("not done issue_refund.*amount 12")
    changes = [none, refused, none, re.compile("^done issue_refund.*ORD-1001.*amount 42.5")]
    expect(rows.locator("td:nth-child(2)")).to_have_text(changes)
    me.audit()
    me.type(me.page.get_by_role("searchbox"), receipt := paid.effects[0].result["refund_id"])
    me.sees(f"“{receipt}” is elsewhere in this run")
    for words, found in (("ika.be", 3), ("nika teapot", 1), ("nothing", 0), ("ORD-1001", 1)):
        me.page.keyboard.press("/")
        me.type(me.page.get_by_role("searchbox"), words)
        me.page.keyboard.press("Enter")
        expect(rows).to_have_count(found)
    me.press(result := rows.get_by_role("link").first)
    me.sees(paid.id, "issue_refund", "Result", paid.effects[0].result["refund_id"], "memo.txt")
    me.audit()
    with me.page.expect_download() as download:
        me.press(me.button("Download memo.txt"))
    assert download.value.path().read_text() == "Thank you for writing to us."
    me.page.go_back()
    expect(me.page.get_by_role("searchbox")).to_have_value("ORD-1001")
    expect(result).to_be_focused()

    me.press(me.link("annika.berg"))
    expect(me.page.locator(".bubble")).to_contain_text(
        ["Hi there", "Hello.", "teapot", "could not"]
    )
    me.audit()
    me.press(me.link("Its run").last)
    me.sees(re.compile(r"Not verified.*\$7\.31.*Not done.*down for maintenance", re.S))
    me.sees("No tool changed anything.")
    me.press(me.link("Conversation"))
    me.sees("Hi there", "This run")
    me.audit()

    me.open("Runs")
    me.choose(me.field("From"), f"{date.today():%m%d%Y}")
    me.sees("bob")
    expect(rows).to_have_count(4)
    me.choose(me.page.get_by_label("To", exact=True), f"{date.today() - timedelta(1):%m%d%Y}")
    me.sees("No run matches")


def test_going_back_returns_to_the_same_place_in_a_long_list(staff, site):
    for number in range(30):
        site.run("desk", message=f"Hi {number}")
    me = staff("sam", "read")
    me.reach(row := me.link("Hi 12"))
    top = me.page.evaluate("scrollY")
    me.page.keyboard.press("Enter")
    me.press(me.link("‹ Runs"))
    expect(row).to_be_focused()
    assert me.page.evaluate("scrollY") == top > 0
    me.audit()


def test_a_tenant_sees_nothing_of_another(staff, site):
    run, me = refund(site), staff("eve", "read", "approve", tenant="rival")
    me.sees("No runs yet")
    views = me.page.get_by_role("navigation", name="Views").get_by_role("link")
    expect(views).to_have_text(["Runs", "Inbox", "Crews", "Usage"])
    for path, told in (
        ("inbox", "Nothing waits"),
        (f"runs/{run.id}", "There is no run"),
        ("runs?q=ann", "No run matches"),
        (f"inbox?run={run.id}&wait={run.waiting.id}", "There is no run"),
        ("health", "This needs a key with the right “metrics”."),
    ):
        me.paste_address(path)
        me.sees(told)
    me.audit()
    site.cancel(run.id)
