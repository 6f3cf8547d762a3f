"""The commands that start no Ray."""

import subprocess
import sys
from importlib.metadata import version

import pytest

from callsheet.cli.inputs import from_pairs
from callsheet.cli.narration import narrate
from callsheet.cli.terminal import styled
from callsheet.contracts.events import AnswerProposed
from tests.commands import callsheet, copy_example


def test_version_prints_the_installed_release():
    done = callsheet("--version")
    assert (done.code, done.out) == (0, f"callsheet {version('callsheet')}\n")


def test_check_lists_the_crews_without_importing_ray(tmp_path):
    done = callsheet(
        "check", copy_example(tmp_path), "--json", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    crew = {
        "tasks": ["triage", "refund", "reply", "reply_zh", "no_refund"],
        "roles": ["receptionist", "clerk", "writer"],
        "inputs": ["order_id", "complaint"],
    }
    assert (done.code, done.json["crews"]["refunds"]) == (0, crew)
    assert [key for key, found in done.json.items() if found] == ["crews"]
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert ("yaml" in imported, "ray" in imported) == (True, False)


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_bad_project_exits_with_2_and_one_json_document(tmp_path, command):
    copy_example(tmp_path)
    (tmp_path / "roles/writer.yaml").write_text("role: Writer\ngaol: x\n")
    with open(tmp_path / "tools.py", "a") as tools:
        tools.write("print('noise')\n")
    done = callsheet(command, tmp_path, "--json")
    (error,) = done.json["errors"]
    assert (done.code, error["file"], error["line"]) == (2, "roles/writer.yaml", 2)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["refund"], "Did you mean 'refunds'?"),
        (["refunds", "-i", "order_id"], "name=value"),
        (["refunds", "-i", "order_id=1"], "'complaint' is missing"),
    ],
)
def test_bad_input_starts_nothing(tmp_path, arguments, told):
    done = callsheet("run", copy_example(tmp_path), *arguments)
    assert (done.code, told in done.err, (tmp_path / ".callsheet").exists()) == (2, True, False)


def test_an_unreachable_redis_is_named_without_its_password(tmp_path):
    done = callsheet(
        "runs",
        "-p",
        copy_example(tmp_path),
        env={
            "CALLSHEET_REDIS_URL": "redis://:hunter2@127.0.0.1:9",
            "CALLSHEET_CHAIN_KEY": "k" * 16,
        },
    )
    assert (done.code, "127.0.0.1:9" in done.err, "hunter2" in done.err) == (2, True, False)


def test_a_new_project_passes_its_own_test_and_overwrites_nothing(tmp_path):
    assert callsheet("new", tmp_path / "my demo").code == 0
    assert (
        subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "my demo").returncode
        == 0
    )
    assert callsheet("new", tmp_path / "my demo").code == 2


def test_inputs_take_the_type_of_their_schema():
    schemas = {
        "s": {"type": "string"},
        "n": {"type": "number"},
        "b": {"type": "boolean"},
        "l": {"type": "array"},
    }
    given = from_pairs(["s=12", "n=12", "b=True", "l=[1]", "any=007=x"], schemas)
    assert given == {"s": "12", "n": 12, "b": True, "l": [1], "any": "007=x"}


def test_a_models_text_stays_text_in_the_terminal():
    said = "\x1b]0;x\x07[red]\u202e\naccepted"
    event = AnswerProposed(task="t", model="m", prompt_tokens=0, completion_tokens=0, answer=said)
    (line,) = narrate(event, everything=False)
    assert styled(*line).plain == r"proposed  the answer \x1b]0;x\x07[red]\u202e accepted"
