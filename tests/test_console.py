import asyncio
import re
import threading

import pytest
import requests
from playwright.sync_api import expect

from callsheet import tool
from callsheet.testing import answer, call
from tests.browser import CHROMIUM, chromium, sign_in
from tests.desk import INPUT, LOOK, ORDER, PAY, REPORT, one_task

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
