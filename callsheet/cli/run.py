"""`callsheet run`, `resume` and `cancel`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from callsheet.cli import common

if TYPE_CHECKING:
    from callsheet.api.client import AsyncClient
    from callsheet.contracts.runs import CrewInfo
    from callsheet.roles.definition import Blueprint

RunId = Annotated[str, typer.Argument(help="The run's id.")]
_Verdict = Literal["approve", "reject", "answer", "happened", "not_happened", "retry"]
_SERVICE_PATIENCE = 120


def _hint(project: Path, server: str | None, model: str | None = None) -> str:
    words = ["--server", server] if server else ["-p", str(project)]
    return shlex.join(words + (["--model", model] if model else []))


def _target(
    project: Path, crew: str | None, server: str | None, model: str | None
) -> tuple["Blueprint | AsyncClient", "CrewInfo"]:
    """Where to run, and the crew as that place knows it."""
    from callsheet.cli import reach
    from callsheet.contracts.errors import InvalidInput
    from callsheet.roles.definition import chosen

    if server and model:
        raise InvalidInput("A service has its own models. Give --model to `serve` or `deploy`.")
    if server:
        crews = reach.with_client(project, server, lambda client: client.crews())
        info = chosen({each.name: each for each in crews}, crew)
        return reach.client_for(server, project, _SERVICE_PATIENCE), info
    blueprint = common.checked(project, model)
    definition = blueprint.crew(crew)
    return blueprint.only(definition.name), definition.info


def run(
    project: common.ProjectArgument = Path(),
    crew: Annotated[str | None, typer.Argument(help="Needed if there are several.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="NAME=VALUE", help="One input.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Who the run is for.")] = None,
    server: common.Server = None,
    model: common.Model = None,
    batch: Annotated[
        Path | None, typer.Option(help="One run per row of a CSV or JSON Lines file.")
    ] = None,
    results: Annotated[
        Path | None, typer.Option(help="The batch's results: .jsonl or .csv.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="How many rows run at once.")] = 32,
    as_json: common.AsJson = False,
) -> None:
    """Start what is needed, run a crew and print the result."""
    from callsheet.cli import following, reach
    from callsheet.cli.inputs import from_pairs
    from callsheet.contracts.errors import InvalidInput, parsed
    from callsheet.contracts.runs import Submission
    from callsheet.roles.definition import admitted

    with common.reported(as_json):
        target, info = _target(project, crew, server, model)
        wanted = parsed(
            Submission, crew=info.name, input=from_pairs(pairs or [], info.inputs), user=user
        )
        if batch:
            from callsheet.cli.batch import run_batch

            raise run_batch(target, info, wanted, batch, results, concurrency, as_json)
        if results:
            raise InvalidInput("--results goes with --batch.")
        admitted(info, wanted.input)
        with reach.session_on(target) as session:
            started = session.start(wanted, following.watcher(as_json))
            hint = _hint(project, server, model)
            raise following.follow(session, started, as_json, hint, replace=not server)


def resume(
    run_id: RunId,
    decision: Annotated[
        _Verdict | None, typer.Argument(help="`retry` also resumes a failed run.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="The answer, or a reason.")] = None,
    result: Annotated[str | None, typer.Option(metavar="JSON", help="For `happened`.")] = None,
    waiting_id: Annotated[
        str | None, typer.Option(help="Decide only if it still waits for this.")
    ] = None,
    project: common.ProjectOption = Path(),
    server: common.Server = None,
    model: common.Model = None,
    as_json: common.AsJson = False,
) -> None:
    """Go on with a run that waits, has failed or was left unfinished."""
    from callsheet.cli import following, reach
    from callsheet.contracts.errors import Conflict, parsed
    from callsheet.contracts.runs import Decision

    with common.reported(as_json):
        found = reach.with_records(project, server, lambda records: records.get(run_id))
        if found.status in ("failed", "cancelled"):
            decision = decision or "retry"
        matter = waiting_id or (found.waiting and found.waiting.id)
        if decision not in (None, "retry") and not matter:
            raise Conflict(f"The run is {found.status}, and waits for no decision.")
        given = None
        if decision:
            value = None if result is None else following.parse_result(result)
            given = parsed(Decision, waiting_id=matter, decision=decision, text=text, result=value)
        elif found.status in ("completed", "degraded"):
            raise following.conclude(found, as_json, "")
        with reach.session_on(_target(project, found.crew, server, model)[0]) as session:
            started = session.resume(run_id, given, following.watcher(as_json))
            raise following.follow(session, started, as_json, _hint(project, server, model))


def cancel(
    run_id: RunId,
    project: common.ProjectOption = Path(),
    server: common.Server = None,
    as_json: common.AsJson = False,
) -> None:
    """Stop a run. A write that has begun is seen through first."""
    from callsheet.actors.desk import stop_unattended
    from callsheet.actors.office import Office
    from callsheet.cli import following, reach
    from callsheet.contracts.runs import Run

    async def stop(records: "Office | AsyncClient") -> Run:
        await records.cancel(run_id)
        if isinstance(records, Office):
            return await stop_unattended(records, run_id)
        return await records.wait(run_id)

    with common.reported(as_json):
        following.conclude(
            reach.with_records(project, server, stop), as_json, _hint(project, server)
        )
