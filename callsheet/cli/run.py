"""`callsheet run`, `resume` and `cancel`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from callsheet.cli import common

if TYPE_CHECKING:
    from callsheet.api.client import AsyncClient
    from callsheet.contracts.runs import CrewInfo
    from callsheet.roles.definition import CompiledProject

RunId = Annotated[str, typer.Argument(help="The run's id.")]
_Verdict = Literal["approve", "reject", "answer", "happened", "not_happened", "retry"]
_SERVICE_PATIENCE = 120


def hint_for(project: Path, server: str | None, model: str | None = None) -> str:
    words = ["--server", server] if server else ["-p", str(project)]
    return shlex.join(words + (["--model", model] if model else []))


def target_for(
    project: Path, server: str | None, model: str | None
) -> tuple["CompiledProject | AsyncClient", dict[str, "CrewInfo"]]:
    """Where to run, and the crews as that place knows them."""
    from callsheet.base.errors import InvalidInput
    from callsheet.cli import reach

    if server and model:
        raise InvalidInput("A service has its own models. Give --model to `serve` or `deploy`.")
    if server:
        crews = reach.with_client(project, server, lambda client: client.crews())
        return reach.client_for(server, project, _SERVICE_PATIENCE), {c.name: c for c in crews}
    compiled = common.checked(project, model)
    return compiled, {name: each.info for name, each in compiled.crews.items()}


def run(
    project: common.ProjectArgument = Path(),
    crew: Annotated[str | None, typer.Argument(help="Needed if there are several.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="NAME=VALUE", help="One input.")
    ] = None,
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="Free text, to find crew and inputs in.")
    ] = None,
    user: common.User = None,
    conversation: common.Conversation = None,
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
    from callsheet.base.errors import InvalidInput, parsed
    from callsheet.cli import following, reach
    from callsheet.cli.inputs import from_pairs
    from callsheet.contracts.runs import Submission
    from callsheet.roles.admission import admit
    from callsheet.roles.definition import CompiledProject, chosen

    with common.reported(as_json):
        target, crews = target_for(project, server, model)
        info = None if message is not None and not (crew or pairs or batch) else chosen(crews, crew)
        given = from_pairs(pairs or [], info.inputs) if info else {}
        about = {"message": message, "user": user, "conversation": conversation}
        wanted = parsed(Submission, crew=info and info.name, input=given, **about)
        if batch and info and message is None:
            from callsheet.cli.batch import run_batch

            target = reach.only(target, info.name)
            raise run_batch(target, info, wanted, batch, results, concurrency, as_json)
        if results or batch:
            raise InvalidInput("--results goes with --batch, and --message does not.")
        if isinstance(target, CompiledProject):
            admit(target, wanted)
        with reach.session_on(reach.only(target, wanted.crew)) as session:
            started = session.start(wanted, following.watcher(as_json))
            hint = hint_for(project, server, model)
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
    from callsheet.base.errors import Conflict, parsed
    from callsheet.cli import following, reach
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
        target = target_for(project, server, model)[0]
        with reach.session_on(reach.only(target, found.crew)) as session:
            started = session.resume(run_id, given, following.watcher(as_json))
            raise following.follow(session, started, as_json, hint_for(project, server, model))


def cancel(
    run_id: RunId,
    project: common.ProjectOption = Path(),
    server: common.Server = None,
    as_json: common.AsJson = False,
) -> None:
    """Stop a run. A write that has begun is seen through first."""
    from callsheet.cli import following, reach
    from callsheet.contracts.runs import Run
    from callsheet.service.local import stop_unattended
    from callsheet.service.runs import RunService

    async def stop(records: "RunService | AsyncClient") -> Run:
        await records.cancel(run_id)
        if isinstance(records, RunService):
            return await stop_unattended(records, run_id)
        return await records.wait(run_id)

    with common.reported(as_json):
        following.conclude(
            reach.with_records(project, server, stop), as_json, hint_for(project, server)
        )
