"""`callsheet versions` and `rollback`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from callsheet.cli import common
from callsheet.cli.commands.service import Force
from callsheet.cli.terminal import emit, one_line, say

_STYLES = {"active": "green", "starting": "yellow", "failed": "red", "inactive": "dim"}


def versions(
    project: common.ProjectOption = Path(),
    server: common.Server = None,
    as_json: common.AsJson = False,
) -> None:
    """List what has been deployed or served, the newest first."""
    from callsheet.cli import connect

    with common.reported(as_json):
        found = connect.with_backend(project, server, lambda backend: backend.versions())
    if as_json:
        emit([each.model_dump() for each in found])
        return
    for each in found:
        models = ", ".join(f"{name}={model}" for name, model in each.models.items())
        told = f"{datetime.fromtimestamp(each.created):%Y-%m-%d %H:%M}  {each.by}  {models}"
        say((f"{each.id:<5}", "bold"), (f"{each.status:<10}", _STYLES[each.status]), one_line(told))
        if each.reason:
            say((f"     {one_line(each.reason)}", "dim"))
    if not found:
        say("Nothing has been deployed or served.")


def rollback(
    version: Annotated[str | None, typer.Argument(help="By default, the one before.")] = None,
    project: common.ProjectOption = Path(),
    server: common.Server = None,
    force: Force = False,
    as_json: common.AsJson = False,
) -> None:
    """Have the running service go back to an earlier version, or call a deploy off."""
    from callsheet.base.errors import parsed
    from callsheet.cli import connect
    from callsheet.contracts.versions import Rollback
    from callsheet.service.rollback import roll_back

    with common.reported(as_json):
        wanted = parsed(Rollback, version=version, force=force)
        done = connect.with_backend(project, server, lambda backend: roll_back(backend, wanted))
    if as_json:
        emit(done.model_dump())
    else:
        say(f"{done.id} serves {one_line(', '.join(done.crews))}.")
