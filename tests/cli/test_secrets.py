"""`--secret`, and a run's secrets in the process that takes it over."""

from tests.cli.test_inline import folder  # noqa: F401
from tests.commands import callsheet

TOOLS = '''
import os
from pathlib import Path
from callsheet import ToolContext, tool

@tool(effect="read")
def pay(ctx: ToolContext) -> dict:
    """Look."""
    if not (note := Path(__file__).with_name("run.txt")).exists():
        note.write_text(ctx.run_id)
        os.kill(os.getpid(), 9)
    note.write_text(ctx.secrets["token"])
    return {}
'''


def test_a_secret_outlasts_the_process_that_it_was_given_to(folder):  # noqa: F811
    (folder / "tools.py").write_text(TOOLS)
    callsheet("run", folder, "--inline", "--secret", "token=anns-own-token")
    run_id = (folder / "run.txt").read_text()
    kept = [each.read_bytes() for each in (folder / ".callsheet").rglob("*") if each.is_file()]
    assert [any(text in each for each in kept) for text in (run_id.encode(), b"anns-own")] == [
        True,
        False,
    ]
    resumed = callsheet("resume", run_id, "-p", folder, "--inline", "--json")
    assert resumed.json["status"] == "completed"
    assert (folder / "run.txt").read_text() == "anns-own-token"
