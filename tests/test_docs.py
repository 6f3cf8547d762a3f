"""The manual's examples work as they are written."""

import re
import subprocess
import sys

import pytest
import yaml

from callsheet import Project
from callsheet.api.evals import read_suite
from callsheet.cli.main import app
from callsheet.contracts.tasks import TaskContract
from callsheet.roles.settings import (
    CrewSpec,
    ModelSpec,
    RoleSpec,
    Service,
    Settings,
    ToolEntry,
    Toolset,
)
from callsheet.telemetry.measures import COUNTERS, HISTOGRAMS
from tests.commands import ROOT, callsheet, copy_example
from tests.desk import write_project


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_page_runs():
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["run"].status == "completed"


def test_the_streaming_page_runs(capsys):
    exec(blocks("streaming.md", "python")[0], {})
    assert "[find_parcel: done]\nIt is at the depot. Is there" in capsys.readouterr().out


def test_the_flows_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("flows.md", "python")[0], names := {})
    assert names["run"].output == 7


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
    assert list(Project.load(write_project(tmp_path, files)).compiled.crews) == ["refunds"]


def test_the_tutorial_can_be_followed(tmp_path):
    (tool, test), (task, crew) = blocks("tutorial.md", "python"), blocks("tutorial.md", "yaml")
    demo = tmp_path / "demo"
    assert callsheet("new", demo).code == 0
    added = {"tools.py": tool, "contracts/reserve.yaml": task, "callsheet.yaml": crew}
    for name, text in (added | {"test_crew.py": test}).items():
        with open(demo / name, "a") as file:
            file.write(text)
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=demo, capture_output=True)
    assert b"2 passed" in tested.stdout, tested.stdout


@pytest.mark.parametrize("page", ["requests.md", "memory.md"])
def test_settings_on_other_pages_fit_the_help_desk(tmp_path, page):
    file = copy_example(tmp_path) / "callsheet.yaml"
    own, shown = yaml.safe_load(file.read_text()), yaml.safe_load(blocks(page, "yaml")[0])
    models = own["models"] | shown.get("models", {})
    write_project(tmp_path, {"handbook/a.md": "Be kind.", "prices.csv": "item,price\nmug,4"})
    file.write_text(yaml.safe_dump(own | shown | {"models": models}))
    assert list(Project.load(tmp_path).compiled.crews) == list(shown["crews"])


def test_the_cases_on_the_evals_page_are_sound(tmp_path):
    (copy_example(tmp_path) / "shown.yaml").write_text(blocks("evals.md", "yaml")[0])
    suite, _ = read_suite(tmp_path / "shown.yaml", Project.load(tmp_path).compiled)
    assert suite.cases[0].expect.outcome == "refunded"


def test_every_setting_command_and_metric_is_in_the_manual():
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    models = (Settings, ModelSpec, CrewSpec, RoleSpec, ToolEntry, Toolset, Service, TaskContract)
    names = [
        *(name for model in models for name in model.model_fields),
        *(each.name or each.callback.__name__ for each in app.registered_commands),
        *(f"{name}_total" for name in COUNTERS),
        *HISTOGRAMS,
    ]
    assert not set(names) - set(re.findall(r"\w+", " ".join(re.findall("`+([^`]+)`+", manual))))


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            headings = [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-"))
                for h in re.findall(r"^#+ (.*)", text, re.M)
            ]
            assert not anchor or anchor in headings, (page, anchor)
