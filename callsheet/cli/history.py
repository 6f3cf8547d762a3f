"""`callsheet runs` and `callsheet trace`. They need the project's Redis, and not Ray."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from callsheet.cli import common
from callsheet.cli.terminal import emit, one_line, say

if TYPE_CHECKING:
    from callsheet.contracts.events import Entry
    from callsheet.contracts.runs import Run
    from callsheet.store.store import Store

T = TypeVar("T")
_Status = Literal["queued", "running", "waiting", "completed", "degraded", "failed", "cancelled"]


def with_store(project: Path, work: Callable[["Store"], Awaitable[T]]) -> T:
    """Works on a project that has faults too, since that may be why its runs are looked at."""
    import asyncio

    from callsheet.roles.loader import open_project, project_name
    from callsheet.store.local import project_store
    from callsheet.store.store import Store

    root = open_project(project)
    with project_store(root, project_name(root), common.progress) as address:

        async def main() -> T:
            async with Store(address, patience=0) as store:
                return await work(store)

        return asyncio.run(main())


def runs(
    project: common.ProjectOption = Path(),
    crew: Annotated[str | None, typer.Option(help="Only this crew's.")] = None,
    status: Annotated[_Status | None, typer.Option(help="Only those in this state.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many at most.")] = 20,
    as_json: common.AsJson = False,
) -> None:
    """List runs, the newest first."""
    from callsheet.cli.narration import STATUS_STYLES

    with common.reported(as_json):
        found = with_store(
            project, lambda store: store.catalog.newest(limit, crew=crew, status=status, user=user)
        )
    if as_json:
        emit([each.model_dump() for each in found])
        return
    for each in found:
        when = datetime.fromtimestamp(each.created).astimezone().strftime("%Y-%m-%d %H:%M:%S")
        state = (f"{each.status:<9}", STATUS_STYLES.get(each.status, ""))
        say(f"{each.id}  {when}  ", state, "  ", one_line(f"{each.crew} {each.user or ''}"))
    if not found:
        say("No runs.")


def trace(
    run_id: Annotated[str | None, typer.Argument(help="Without it, the latest run.")] = None,
    project: common.ProjectOption = Path(),
    as_json: common.AsJson = False,
) -> None:
    """Show every proposal and decision of a run."""
    from callsheet.actors.driver import load_state
    from callsheet.cli.narration import narrate, show_result
    from callsheet.contracts.errors import NotFound
    from callsheet.engine.report import report

    async def read(store: "Store") -> tuple["Run", list["Entry"]]:
        ids = [run_id] if run_id else [each.id for each in await store.catalog.newest(1)]
        if not ids:
            raise NotFound("The project has no runs yet.")
        entries = await store.journal.read(ids[0])
        return report(await load_state(store, ids[0], entries)), entries

    with common.reported(as_json):
        run, entries = with_store(project, read)
    if as_json:
        events = [each.model_dump(mode="json") for each in entries]
        emit({"run": run.model_dump(mode="json"), "events": events})
        return
    for entry in entries:
        for line in narrate(entry.event, everything=True):
            say((f"{entry.seq:>4} {entry.at - entries[0].at:7.2f}s  ", "dim"), *line)
    say()
    show_result(run)
