"""The manual's examples work as they are written, and its reference covers the product."""

import ast
import contextlib
import re
import shlex

import pytest
import typer
import yaml

from callsheet.cli.main import app
from callsheet.contracts.runs import Run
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
from tests.commands import ROOT
from tests.manual.pages import PAGES, anchors, blocks, transcript
from tests.manual.replies import REPLIES
from tests.manual.shell import Shell, starts_ray

REFERENCE = {"README", "architecture", "benchmarks", "capacity", "commands", "decisions"}
GUIDES = [page for page in PAGES if page.stem not in REFERENCE]


def typed(text):
    return [
        step for each in blocks(text) if each.language == "console" for step in transcript(each)
    ]


def with_marks(page):
    on_ray = any(starts_ray(command) for command, _ in typed(page.read_text()))
    return pytest.param(page, marks=[pytest.mark.ray] * on_ray)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_opens_with_an_example(page):
    opening = re.split(r"^\|", page.read_text(), maxsplit=1, flags=re.M)[0]
    shown = [command for command, output in typed(opening) if output.strip(".\n")]
    idle = "callsheet new" if page.stem == "clouds" else "callsheet (new|check)"
    assert [command for command in shown if not re.match(idle, command)]


@pytest.mark.parametrize("page", [*map(with_marks, GUIDES)], ids=lambda page: page.stem)
def test_its_example_prints_what_the_page_shows(page, tmp_path, request):
    if request.node.get_closest_marker("ray"):
        request.getfixturevalue("cluster")
    if "from crewai" in page.read_text():
        pytest.importorskip("crewai")
    replies = REPLIES.get(page.stem, [])
    with contextlib.closing(Shell(tmp_path, replies)) as shell:
        for block in blocks(page.read_text()):
            if block.file:
                shell.write(block.file, block.text)
            elif block.language == "console":
                for command, output in transcript(block):
                    shell.type(command, output)
    assert shell.replies_used == len(replies)


def fragments(language):
    """The blocks that are part of no example."""
    found = (b for page in [ROOT / "README.md", *PAGES] for b in blocks(page.read_text()))
    return [each.text for each in found if each.language == language and not each.file]


def test_other_commands_are_ones_that_the_command_line_takes():
    text = "".join(fragments("sh")).replace("\\\n", "")
    lines = re.findall(r"^(?:\w+=\S+ |uv run )*callsheet (.*)", text, re.M)
    assert lines
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def test_other_code_and_settings_are_well_formed():
    for text in fragments("python"):
        ast.parse(text)
    for settings in map(yaml.safe_load, fragments("yaml")):
        of_a_project = settings.keys() <= Settings.model_fields.keys()
        (Settings if of_a_project else TaskContract).model_validate(settings)


def test_every_setting_command_and_metric_is_in_the_manual():
    manual = " ".join(page.read_text() for page in PAGES)
    settings = (Settings, ModelSpec, CrewSpec, RoleSpec, ToolEntry, Toolset, Service, TaskContract)
    names = [
        *(name for model in (*settings, Run) for name in model.model_fields),
        *(each.name or each.callback.__name__ for each in app.registered_commands),
        *(f"{name}_total" for name in COUNTERS),
        *HISTOGRAMS,
    ]
    assert not set(names) - set(re.findall(r"\w+", " ".join(re.findall("`+([^`]+)`+", manual))))


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text())
    assert {*listed, "README.md"} == {page.name for page in PAGES}


def test_links_lead_somewhere():
    links = [
        (page, page.parent / target if target else page, anchor)
        for page in [*ROOT.glob("*.md"), *PAGES]
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    patterns = ("*.yaml", "deploy/*", "examples/*/*.*", "callsheet/**/*.py", "benchmarks/**/*.py")
    for file in (each for pattern in patterns for each in ROOT.glob(pattern) if each.is_file()):
        named = re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", file.read_text(errors="replace"))
        links += [(file, ROOT / target, anchor) for target, anchor in named]
    assert not [
        (source.name, target.name, anchor)
        for source, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target.read_text()))
    ]
