from playwright.sync_api import expect

from callsheet import Crew, Task
from tests.flows import DECLINED, Depot, flow
from tests.serve.test_console import console, pytestmark

__all__ = ["console", "pytestmark"]


def test_a_flow_shows_its_steps_each_of_its_waits_and_what_was_undone(console, serve):
    depot = Depot(pay={"impact": "high"})
    depot.broken["pay", "O-2"] = DECLINED
    remind = Task(name="remind", python=lambda: 1)
    project = flow(
        depot.step("book", "'O-1'", undo=True),
        Task(name="parcel", wait_for={"event": "back"}, on_error={"task": remind}),
        Task(name="check", crew="child", until="true", max_rounds=2),
        Task(name="rest", sleep=3600, async_execution=True),
        depot.step("pay", "item", for_each="['O-1', 'O-2']", async_execution=True),
        crews={"child": Crew([Task(sleep=0)])},
    )
    service = serve(project)
    service.client().send_event("back")
    run = service.client().run("main")
    page = console(service)
    page.get_by_role("link", name="Crews").click()
    picture = page.get_by_role("img", name="main: book, by the tool book")
    for words in ("if parcel fails", "can be undone", "in rounds", "release", "child", "sleeps"):
        expect(picture).to_contain_text(words)
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("form")).to_have_count(2)
    page.goto(f"{service.url}/#/runs/{run.id}")
    expect(page.get_by_text("The task 'rest' sleeps.").first).to_be_visible()
    page.get_by_role("form").filter(has_text="O-2").get_by_role("button", name="Approve").press(
        "Enter"
    )
    expect(page.locator(".row[data-type=undo_ended]")).to_contain_text("book")
    expect(page.get_by_role("heading", name="Undone", exact=True)).to_be_visible()
    expect(page.get_by_role("form")).to_have_count(0)
