"""`callsheet run --batch`: one run per row, a results file, and going on after an interruption."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import typer
from rich import progress as bars

from callsheet.base.errors import (
    Conflict,
    CrewFrozen,
    InvalidInput,
    NotFound,
    PermissionDenied,
    Problem,
)
from callsheet.base.values import JsonObject
from callsheet.cli import common, connect
from callsheet.cli.edits import edited
from callsheet.cli.files import write_files
from callsheet.cli.jobs import Job, keyed
from callsheet.cli.progress import Note, Progress, open_progress, progress_path
from callsheet.cli.results import earlier_results, inputs_in, write_results
from callsheet.cli.rows import Rows
from callsheet.cli.terminal import console, emit, note, say
from callsheet.contracts.runs import ENDED, CrewInfo, Decision, Submission
from callsheet.service.backend import Backend

_FINAL = ("completed", "degraded")
_SHOWN = 10


def run_batch(
    target: connect.Target,
    crew: CrewInfo,
    shared: Submission,
    path: Path,
    results: Path | None,
    concurrency: int,
    as_json: bool,
) -> typer.Exit:
    reader = Rows(path, crew, shared)
    entries = reader.read()
    if reader.ignored:
        note((f"Not inputs, so passed over: {', '.join(sorted(reader.ignored))}", "dim"))
    results = results or path.with_name(f"{path.stem}.results.jsonl")
    earlier, record = earlier_results(results, len(entries)), progress_path(results)
    with open_progress(progress_path(earlier)) as progress:
        progress_path(earlier).replace(record)
        jobs = keyed(entries, crew, shared, progress, partial(inputs_in, earlier))
        del entries
        sent = reader.with_files
        for job in jobs:
            job.sent = sent
            if (known := progress.notes.get(job.key)) and known.row != job.row:
                progress.add(job.key, row=job.row)
        # A row that failed or waited is looked at again, since a person may have resumed it.
        left = [job for job in jobs if progress.status_of(job.key) not in _FINAL]
        if progress.notes:
            note(
                f"{len(jobs) - len(left)} of {len(jobs)} rows are done. "
                f"To start afresh, delete {record} and the results."
            )
        try:
            if left:
                _work(
                    target, shared, left, _edits(jobs, progress), len(jobs), progress, concurrency
                )
        finally:
            write_results(results, _results(jobs, progress, results.with_suffix(".files")))
        for job in [job for job in jobs if job.key in progress.changed][:_SHOWN]:
            note(f"{path}:{job.line}: {_why_not_run(progress, progress.changed[job.key])}")
    counts = Counter(progress.status_of(job.key) for job in jobs)
    if as_json:
        emit({"results": str(results), "rows": len(jobs), "statuses": counts})
    else:
        say(
            ", ".join(f"{n} {status.replace('_', ' ')}" for status, n in counts.items()),
            f". Results: {results}",
        )
    codes = {common.EXIT_CODES.get(status, 1) for status in counts}
    return typer.Exit(next((code for code in (1, 3, 4) if code in codes), 0))


def _edits(jobs: list[Job], progress: Progress) -> dict[str, str]:
    before = {
        key: each.row for key, each in progress.notes.items() if each.row and not each.replaced
    }
    return edited(before, {job.key: job.row for job in jobs}) if before else {}


def _why_not_run(progress: Progress, earlier: Note) -> str:
    run = progress.run_of(earlier)
    what = f"made {', '.join(each.tool for each in run.effects)}" if run and run.effects else ""
    where = f" in run {earlier.run_id}" if earlier.run_id else ""
    return (
        f"Not run. Before it was changed, this row {what or 'may have made a write'}{where}. "
        "To run it all the same, put it in a file of its own."
    )


def _work(
    target: connect.Target,
    shared: Submission,
    jobs: list[Job],
    edits: dict[str, str],
    total: int,
    progress: Progress,
    concurrency: int,
) -> None:
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with (
        target.connected() as thread,
        target.running_tools(),
        bars.Progress(*columns, console=console(True)) as bar,
    ):
        task = bar.add_task("", total=total, completed=total - len(jobs))
        worker = _Worker(thread.backend, shared, jobs, edits, progress, lambda: bar.advance(task))
        working = thread.loop.spawn(worker.work(concurrency))
        try:
            working.result()
        except KeyboardInterrupt:
            note("Cancelling the rows under way. The same command goes on from here.")
            thread.loop.call(worker.stop())
            working.result()


class _Worker:
    def __init__(
        self,
        backend: Backend,
        shared: Submission,
        jobs: list[Job],
        edits: dict[str, str],
        progress: Progress,
        advance: Callable[[], None],
    ) -> None:
        self._backend, self._jobs, self._progress, self._advance = (
            backend,
            iter(jobs),
            progress,
            advance,
        )
        self._shared, self._edits = shared, edits
        self._under_way: dict[str, str] = {}
        self._stopping = False

    async def work(self, concurrency: int) -> None:
        lanes = [asyncio.create_task(self._lane()) for _ in range(concurrency)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for lane in lanes:
                lane.cancel()

    async def _lane(self) -> None:
        while not self._stopping and (job := next(self._jobs, None)):
            if (was := self._edits.get(job.key)) and not await self._replace(was):
                self._progress.changed[job.key] = self._progress.notes[was]
            else:
                await self._run(job)
            self._advance()

    async def _replace(self, key: str) -> bool:
        """Stop the run that an edited row had. False if that has written, or may have."""
        earlier = self._progress.notes[key]
        if not (run_id := earlier.run_id):
            return False
        run = self._progress.run_of(earlier)
        if not (run and run.status in _FINAL):
            try:
                await self._backend.cancel(run_id)
                run = await self._backend.wait(run_id)
            except NotFound:
                return False
        harmless = run.status in ENDED and not (run.effects or run.unknown_effects)
        self._progress.add(key, run=run, replaced=harmless)
        return harmless

    async def _run(self, job: Job) -> None:
        progress, backend = self._progress, self._backend
        earlier = progress.notes.get(job.key)
        ours = earlier and (earlier.interrupted or earlier.replaced)
        if not earlier or earlier.replaced:
            progress.add(job.key, row=job.row, replaced=False)
        if not (run_id := earlier.run_id if earlier else None):
            try:
                wanted = self._shared.model_copy(update=job.about | {"input": job.sent(job.input)})
                run_id = await backend.start(wanted, job.key)
            except (InvalidInput, PermissionDenied, CrewFrozen):  # So it may be corrected freely.
                progress.add(job.key, replaced=True)
                raise
            progress.add(job.key, run_id=run_id)
        if ours and (await backend.wait(run_id)).status == "cancelled":
            with contextlib.suppress(Conflict):  # It is in the archive.
                again = Decision(decision="retry", secrets=self._shared.secrets or None)
                await backend.decide(run_id, again)  # Its writes stand.
        self._under_way[job.key] = run_id
        if self._stopping:
            await self._cancel(job.key, run_id)
        run = await backend.wait(run_id)
        del self._under_way[job.key]
        progress.add(job.key, run=run, interrupted=self._stopping)

    async def _cancel(self, key: str, run_id: str) -> None:
        self._progress.add(key, interrupted=True)
        await self._backend.cancel(run_id)

    async def stop(self) -> None:
        self._stopping = True
        await asyncio.gather(*(self._cancel(*each) for each in self._under_way.items()))


def _results(jobs: list[Job], progress: Progress, folder: Path) -> Iterator[JsonObject]:
    """Each run's files are written as its row is reached."""
    for job in jobs:
        place = {"line": job.line, "input": job.input}
        if earlier := progress.changed.get(job.key):
            run = progress.run_of(earlier)
            yield place | {
                "id": earlier.run_id,
                "status": "changed",
                "reason": Problem(code="changed", message=_why_not_run(progress, earlier)),
                "output": None,
                "effects": run.effects if run else [],
            }
        elif run := progress.run_of(progress.notes.get(job.key)):
            yield place | vars(run)
            if run.files and run.id.isalnum():
                write_files(run, folder / run.id)
