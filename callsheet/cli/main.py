"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
from typing import Annotated

import typer

from callsheet.base.process import collect_seldom
from callsheet.cli.commands import (
    chat,
    evaluate,
    flows,
    history,
    importer,
    keys,
    memory,
    probe,
    projects,
    replay,
    run,
    service,
    usage,
    versions,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    *(projects.new, projects.check, run.run, chat.chat, run.resume, run.cancel),
    *(history.runs, history.trace, history.verify, service.serve, service.deploy),
    *(service.freeze, service.release, replay.replay, flows.event, flows.schedules),
    *(versions.versions, versions.rollback, usage.usage, history.reindex, probe.probe),
):
    app.command()(command)
app.command("import")(importer.import_project)
app.add_typer(keys.app, name="keys")
app.add_typer(memory.app, name="memory")
app.command("eval")(evaluate.evaluate)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"callsheet {version('callsheet')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the installed release.")
    ] = False,
) -> None:
    """Run crews of LLM roles. The model proposes, the runtime decides."""


def main() -> None:
    """A third of a short command's CPU would go on looking for garbage among its imports."""
    collect_seldom()
    atexit.register(gc.freeze)  # So Python's last collections have nothing to look at.
    app(prog_name="callsheet")
