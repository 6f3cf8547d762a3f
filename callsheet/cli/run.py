"""`callsheet run`."""

from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli import common
from callsheet.cli.terminal import emit, note

if TYPE_CHECKING:
    from callsheet.contracts.events import Entry


def run(
    project: common.ProjectArgument,
    crew: Annotated[str | None, typer.Argument(help="Needed if there are several.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="NAME=VALUE", help="One input.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Who the run is for.")] = None,
    as_json: common.AsJson = False,
) -> None:
    """Start what is needed, run a crew and print the result."""
    from callsheet.actors.desk import new_caller
    from callsheet.api.local import LocalSession
    from callsheet.cli.inputs import from_pairs
    from callsheet.cli.narration import show_result
    from callsheet.roles.checks import check
    from callsheet.roles.loader import read_folder

    with common.reported(as_json):
        blueprint = check(read_folder(project)).unwrap()
        definition = blueprint.crew(crew)
        given = definition.admit(from_pairs(pairs or [], definition.inputs))
        new_caller(user)
        session = LocalSession(blueprint.only(definition.name), common.progress)
        try:
            started = session.start(crew, given, user, None if as_json else show_progress)
            try:
                result = started.outcome.result()
            except KeyboardInterrupt:
                note(
                    "Cancelling. A write that has begun is seen through. Ctrl-C again ends it now."
                )
                result = started.cancel().result()
            common.ignore_interrupts()
            if as_json:
                emit(result.model_dump(mode="json"))
            else:
                note()
                show_result(result)
        finally:
            common.ignore_interrupts()
            session.close()
    raise typer.Exit(common.EXIT_CODES[result.status])


def show_progress(entry: "Entry") -> None:
    from callsheet.cli.narration import narrate

    for line in narrate(entry.event, everything=False):
        note(*line)
