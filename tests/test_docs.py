"""The manual's examples work as they are written."""

import re

from callsheet import Project
from tests.commands import ROOT
from tests.desk import write_project


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_page_runs():
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["run"].status == "completed"


def test_the_reference_pages_make_a_sound_project(tmp_path):
    (settings, role), (refund, reply) = (
        blocks("projects.md", "yaml")[:2],
        blocks("contracts.md", "yaml")[:2],
    )
    files = {
        "callsheet.yaml": settings,
        "roles/clerk.yaml": role,
        "roles/writer.yaml": "role: Writer",
        "contracts/refund.yaml": refund,
        "contracts/reply.yaml": reply,
        "tools.py": blocks("projects.md", "python")[0],
    }
    assert list(Project.load(write_project(tmp_path, files)).blueprint.crews) == ["refunds"]


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            headings = [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-"))
                for h in re.findall(r"^#+ (.*)", text, re.M)
            ]
            assert not anchor or anchor in headings, (page, anchor)
