import asyncio
import re
import threading

import pytest
import requests
from playwright.sync_api import expect

from callsheet import tool
from callsheet.testing import Reply, ScriptedModel, answer, call
from tests.browser import CHROMIUM, chromium, sign_in
from tests.desk import INPUT, LOOK, ORDER, PAY, REPORT, one_task, prompt
from tests.model_server import eventually
from tests.serve.test_shortfalls import short_of

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
expect.set_options(timeout=20_000)
MARKUP = "<script>window.hit = 1</script><img src=x onerror='window.hit = 1'><b>bold</b>"


@pytest.fixture
def console():
    """A function's own, since Playwright keeps an event loop running while it is open."""
    errors = []
    with chromium() as browser:

        def console(service, key=None, **options):
            page = browser.new_page(**options)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda r: r.url.startswith(service.url) or errors.append(r.url))
            return sign_in(page, service.url, key or service.admin)

        yield console
    assert errors == []


def test_start_a_run_watch_it_approve_it_and_follow_a_field_to_its_evidence(console, serve, shop):
    gate = threading.Event()

    async def pay_when_told(_):
        await asyncio.to_thread(gate.wait, 30)
        return PAY

    service = serve(
        shop.project({"approval_when": "args.amount > 10"}), LOOK, pay_when_told, REPORT
    )
    page = console(service)
    page.get_by_role("link", name="New run").click()
    page.get_by_label("order_id").fill("12")
    page.get_by_label("complaint").fill("It arrived broken")
    page.get_by_role("button", name="Start run").click()
    expect(page.get_by_role("alert")).to_contain_text("'order_id'")
    page.get_by_label("order_id").fill(ORDER)
    page.keyboard.press("Enter")

    status, rows = page.locator("header [role=status]"), page.locator(".row")
    expect(rows.filter(has_text='"total":42.5')).to_be_visible()
    expect(status).to_have_text("running")
    gate.set()
    expect(status).to_have_text("waiting")
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("form", name="Approval for refunds")).to_contain_text("42.5")
    assert shop.refunds == []
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_text("Nothing waits")).to_be_visible()

    page.go_back()
    expect(status).to_have_text("completed")
    page.get_by_role("button", name="verified by issue_refund.refund_id").click()
    expect(page.locator(".row.marked[open]")).to_contain_text('"refund_id": "R-1"')
    expect(page.locator(".row.marked summary")).to_be_focused()
    rows.filter(has_text="issue_refund(order_id=").locator("summary").click()
    sent = [each["content"] for each in service.model.requests[1]["messages"] if each["content"]]
    expect(page.locator(".turn pre")).to_have_count(4)
    assert set(sent) < set(page.locator(".turn pre").all_text_contents())
    assert shop.refunds == [(ORDER, 42.5)]


def test_case_31_markup_stays_text_and_a_write_in_doubt_is_settled(console, serve):
    @tool
    def pay(note: str, account: int) -> dict:
        raise OSError(MARKUP)

    service = serve(
        one_task(pay, description="{text}"),
        call("pay", note=MARKUP, account=2**60 + 1),
        answer(MARKUP),
    )
    service.client().run(message=MARKUP, user=MARKUP)
    page = console(service, viewport={"width": 360, "height": 700})
    page.get_by_role("link", name="Inbox").click()
    expect(page.locator(".matter")).to_contain_text(str(2**60 + 1))
    page.get_by_label("its result as JSON").fill('{"id": 1}')
    run_page = page.locator(".matter a").get_attribute("href")
    page.get_by_role("button", name="It happened").click()
    page.goto(f"{service.url}/{run_page}")
    expect(page.locator("p.text").first).to_have_text(MARKUP)
    for row in page.locator(".row:not(.minor) summary").all():
        row.click()
    expect(page.locator(".turn").first).to_be_visible()
    for view in (run_page, "#/runs", "#/crews", "#/health", "#/start"):
        page.goto(f"{service.url}/{view}")
        expect(page.locator("main .card").first).to_be_visible()
        assert page.locator("main :is(script, img, b)").count() == 0
        assert page.evaluate("[window.hit, document.documentElement.scrollWidth]") == [None, 360]


def test_a_tenant_sees_nothing_of_another_and_filters_and_search_work(console, serve, shop):
    service = serve(shop.project({"impact": "high"}), LOOK, PAY, REPORT)
    own = [service.client().run(input=INPUT, user=user) for user in ("ann", "bob")]
    other = service.key("eve", tenant="other", rights=["read", "approve"])
    page = console(service, other)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert page.get_by_role("navigation").get_by_role("link").all_text_contents() == [
        "Runs",
        "Inbox",
        "Crews",
    ]
    for view, told in (
        ("inbox", "Nothing waits"),
        (f"runs/{own[0].id}", "There is no run"),
        ("runs?q=ann", "No run matches"),
    ):
        page.goto(f"{service.url}/#/{view}")
        expect(page.locator("main")).to_contain_text(told)
    for path in (f"runs/{own[0].id}/timeline?wait=1", f"runs/{own[0].id}/timeline/3", "health"):
        assert requests.get(
            f"{service.url}/v1/{path}", headers={"Authorization": f"Bearer {other}"}
        ).status_code in (403, 404)
    assert requests.get(f"{service.url}/console/%2e%2e/service.py").status_code == 401

    page = console(service)
    links = page.locator("tbody a")
    expect(links).to_have_text([own[1].id, own[0].id])
    service.client().cancel(own[0].id)
    page.get_by_label("status").select_option("cancelled")
    expect(links).to_have_text([own[0].id])
    page.goto(f"{service.url}/#/runs?q=bob")
    expect(links).to_have_text([own[1].id])
    page.keyboard.press("/")
    page.keyboard.press("Control+A")
    page.keyboard.type(f"{own[0].id}\n")
    expect(page).to_have_url(re.compile(f"#/runs/{own[0].id}$"))


def payments(serve, *orders):
    """A run for each text, which pays the orders that it lists, each after an approval."""
    paid = []

    @tool(impact="high")
    def pay(order: str) -> str:
        """Pay an order."""
        paid.append(order)
        return "paid"

    def play(request):
        turn = sum(each["role"] == "assistant" for each in request["messages"])
        wanted = prompt(request).split()
        return call("pay", order=wanted[turn]) if turn < len(wanted) else "That is all."

    model = ScriptedModel(play, repeat_last=True)
    service = serve(one_task(pay, description="{text}"), model=model)
    return service, paid, [service.client().run(message=each) for each in orders]


def centre(button):
    button.hover()
    expect(button).to_be_enabled()
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def hammer(page, place, seconds=1.6):
    """Single clicks on one spot, as from someone who thinks that the first was lost."""
    for _ in range(int(seconds / 0.1)):
        page.mouse.click(*place)
        page.wait_for_timeout(100)


def test_clicks_in_the_inbox_land_only_on_the_card_that_was_seen(console, serve):
    service, paid, runs = payments(serve, "a", "b", "c", "d")
    page = console(service, viewport={"width": 1200, "height": 1400})
    page.get_by_role("link", name="Inbox").click()
    approve = page.get_by_role("button", name="Approve")
    hammer(page, place := centre(approve.first))
    page.wait_for_timeout(1000)
    page.mouse.dblclick(*place)
    assert paid == ["a"]
    expect(page.locator(".matter").first).to_contain_text("Sent: Approve")

    # Someone else settles the one that the pointer is on.
    place = centre(approve.first)
    service.client().resume(runs[1].id, "reject", runs[1].waiting.id)
    expect(approve).to_have_count(2)
    page.mouse.click(*place)

    # Once the pointer has left, the rest move up. One that has just moved takes no click.
    page.mouse.move(5, 5)
    page.wait_for_function("() => document.querySelectorAll('.matter').length === 2")
    page.mouse.click(*place)
    page.wait_for_timeout(900)
    assert paid == ["a"]
    approve.last.click()
    assert eventually(lambda: paid[1:]) == ["d"]


def test_clicks_on_a_run_do_not_reach_its_next_approval_or_resume_it(console, serve):
    service, paid, (run,) = payments(serve, "a b c")
    page = console(service)
    page.goto(f"{service.url}/#/runs/{run.id}")
    approve = page.get_by_role("button", name="Approve")
    hammer(page, place := centre(approve), seconds=2)
    expect(page.locator(".matter dd")).to_have_text("b")
    assert (paid, centre(approve)) == (["a"], place)
    page.wait_for_timeout(900)
    page.mouse.click(*place)  # Having looked, with the pointer where it was.
    expect(page.locator(".matter dd")).to_have_text("c")

    hammer(page, centre(page.get_by_role("button", name="Cancel run")))
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert "run_resumed" not in [each.event.type for each in service.client().trace(run.id)]
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("[data-type=run_resumed]")).to_have_count(1)
    assert paid == ["a", "b"]


def test_a_second_click_or_key_does_not_undo_a_freeze(console, serve):
    service = serve(one_task())
    page = console(service)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name="Health").click()
    hammer(page, centre(page.get_by_role("button", name="Freeze main")), seconds=1.2)
    assert list(service.client().health().frozen) == ["main"]
    page.get_by_role("button", name="Release main").press("Enter")
    expect(page.get_by_role("button", name="Freeze main")).not_to_be_focused()


def test_a_runs_page_lists_what_was_not_done_and_what_is_unverified(console, serve):
    service = short_of(serve, "not_done")
    run, page = service.client().run(message="hi"), console(service)
    page.goto(f"{service.url}/#/runs/{run.id}")
    for title, told in (("Not done", "42.5.*down for maintenance"), ("Unverified", r"\$7\.31")):
        card = page.locator(".card", has=page.get_by_role("heading", name=title))
        expect(card).to_contain_text(re.compile(told))


def test_the_inbox_shows_every_call_of_a_confirmation_to_a_key_that_can_run(serve, console, bank):
    both = Reply(calls=[("issue_refund", {"order_id": f"ORD-{n}", "amount": n}) for n in (1, 2)])
    service = serve(one_task(*bank.tools(confirm=True)), both, "Refunded.")
    run = service.client().run()
    page = console(service, service.key("site"))
    page.get_by_role("link", name="Inbox").click()
    card = page.get_by_role("form", name="Confirmation for main")
    expect(card.locator("dl")).to_have_count(2)
    expect(card).to_contain_text('issue refund (order id: "ORD-2", amount: 2)')
    card.get_by_role("button", name="Confirm").click()
    expect(card.get_by_role("button")).to_have_count(0)
    assert (service.client().wait(run.id).status, len(bank.paid)) == ("completed", 2)
