from playwright.sync_api import expect

from callsheet import Project
from tests.desk import write_project
from tests.serve.test_console import console, pytestmark

__all__ = ["console", "pytestmark"]
FLOW = """
flow:
  name: Post
  python: os.getcwd
  steps:
    draft: {starts: true, restarts: {parts: [retry]}, crews: [writers]}
    judge: {listens: {parts: [draft]}, router: true, labels: [retry, good]}
    count: {listens: {parts: [draft]}}
    publish: {listens: {every: true, parts: [good, count]}, feedback: true}
"""


def test_a_crewai_flows_picture_has_its_steps_triggers_and_crews(console, serve, tmp_path):
    files = {"contracts/post.yaml": FLOW, "contracts/rest.yaml": "sleep: 1"}
    files["callsheet.yaml"] = "crews: {main: {tasks: [post]}, writers: {tasks: [rest]}}"
    write_project(tmp_path, files)
    page = console(serve(Project.load(tmp_path)))
    page.get_by_role("link", name="Crews").click()
    picture = page.get_by_role("img", name="main: draft, first, after retry")
    for words in ("after draft, routes", "after good and count, reviewed", "writers"):
        expect(picture).to_contain_text(words)
    expect(picture.locator("path.next")).to_have_count(5)
