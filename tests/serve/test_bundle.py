"""Which of a project's files `deploy` ships."""

import io
import subprocess
import zipfile

import pytest

from callsheet import InvalidInput, Project
from callsheet.serve import bundle
from tests.commands import callsheet
from tests.desk import one_task, write_project

PROJECT = {
    "callsheet.yaml": "models: {default: {url: 'http://127.0.0.1:9/v1', name: m}}\n"
    "knowledge: [prices.csv]\narchive: {url: kept}\ncrews: {main: {tasks: [job]}}\n",
    "roles/worker.yaml": "role: Worker\n",
    "contracts/job.yaml": "agent: worker\ndescription: Do it.\n",
    "prices.csv": "item,price\nmug,4\n",
}


def shipped(root, compiled=None):
    return set(zipfile.ZipFile(io.BytesIO(bundle.pack(root, compiled))).namelist())


def git(folder, *words):
    return subprocess.check_output(["git", "-C", folder, *words], text=True)


def test_a_bundle_has_what_git_would_add(tmp_path):
    repository = tmp_path / "repository"
    names = "tools.py keys.json a.pem public.pem mine.txt top.txt dump/a sub/token sub/a token"
    root = write_project(repository / "apps/desk", dict.fromkeys(names.split(), "x"))
    git(repository, "init", "-q")
    rules = {
        "../.gitignore": "*.py\n",  # It is no part of the repository.
        ".gitignore": "*.pem\n/top.txt\n/apps/desk/keys.json\n",
        ".git/info/exclude": "mine.txt\n",
        "apps/.gitignore": "desk/dump/\n",
        "apps/desk/.gitignore": "!public.pem\n",
        "apps/desk/.ignore": "tools.py\n",
        "apps/desk/sub/.gitignore": "token\n",
    }
    write_project(repository, rules)
    added = git(root, "ls-files", "--others", "--exclude-standard", "--exclude=.*").split()
    assert set(added) == {"tools.py", "public.pem", "top.txt", "sub/a", "token"}
    (root / "link").symlink_to("keys.json")
    assert shipped(root) == set(added)


@pytest.mark.parametrize("place", ["", "desk/", "desk/sub/"])
def test_rules_hold_outside_a_repository_and_unreadable_ones_are_refused(tmp_path, place):
    write_project(tmp_path, {"desk/sub/key": "x", "desk/a": "x", f"{place}.gitignore": "key\n"})
    assert shipped(tmp_path / "desk") == {"a"}
    write_project(tmp_path, {f"{place}.gitignore": "# café\nkey\n".encode("latin-1")})
    with pytest.raises(InvalidInput, match="gitignore"):
        shipped(tmp_path / "desk")


def test_a_batchs_results_are_left_out_whatever_their_name(tmp_path, serve):
    own = {"rows.csv": "user\nann\n", "out/rows.jsonl": '{"line": 1}\n', "a.files/a": "x"}
    rows = write_project(tmp_path, own) / "rows.csv"
    service = serve(one_task(output_file="letter.md"), "Dear Ann")
    env = {"CALLSHEET_API_KEY": service.admin}
    for name in ("out/march.csv", "answers"):
        words = ["--server", service.url, "--batch", rows, "--results", tmp_path / name]
        assert callsheet("run", *words, env=env).code == 0
    assert len([each for each in tmp_path.rglob("*") if each.is_file()]) == len(own) + 6
    assert shipped(tmp_path) == set(own)
    for record in list(tmp_path.rglob("*.progress")):
        record.unlink()
    assert shipped(tmp_path) == set(own)


def test_the_archive_stays_behind_and_an_ignored_file_that_is_needed_is_named(tmp_path):
    root = write_project(tmp_path / "desk", PROJECT | {"kept/runs/ab/ab.json": "{}"})
    compiled = Project.load(root).compiled
    assert shipped(root, compiled) == set(PROJECT)
    (tmp_path / ".gitignore").write_text("*.csv\n")
    with pytest.raises(InvalidInput, match=r"needs prices\.csv"):
        shipped(root, compiled)
    (root / ".gitignore").write_text("!prices.csv\n")
    assert shipped(root, compiled) == set(PROJECT)
