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
from callsheet.base.values import JsonObject, digest
from callsheet.cli import common, connect
from callsheet.cli.batch.edits import differing, edited
from callsheet.cli.batch.jobs import Job, jobs_for
from callsheet.cli.batch.progress import Progress, open_progress, progress_path
from callsheet.cli.batch.repeats import RowIndex, is_harmless, open_index
from callsheet.cli.batch.results import earlier_results, inputs_in, write_results
from callsheet.cli.batch.rows import RowReader
from callsheet.cli.files import write_files
from callsheet.cli.terminal import console, emit, note, say
from callsheet.contracts.runs import CrewInfo, Decision, Run, Submission
from callsheet.roles.definition import CompiledProject
from callsheet.roles.remote import Endpoint, McpTool, secret_names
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
    retry: bool = False,
    allow_repeats: bool = False,
) -> typer.Exit:
    reader = RowReader(path, crew, shared, _secrets_of(target, crew))
    entries = reader.read()
    if reader.ignored:
        note((f"Not inputs, so passed over: {', '.join(sorted(reader.ignored))}", "dim"))
    results = results or path.with_name(f"{path.stem}.results.jsonl")
    earlier, record = earlier_results(results, len(entries)), progress_path(results)
    with open_progress(progress_path(earlier)) as progress, open_index(target) as db:
        index = RowIndex(db, progress.batch, path, results, allow_repeats)
        progress_path(earlier).replace(record)
        jobs = jobs_for(entries, crew, shared, progress, partial(inputs_in, earlier))
        del entries
        for job in jobs:
            if (known := progress.rows.get(job.key)) and known.row != job.row:
                progress.add(job.key, row=job.row)
            if known and known.run_id and not index.has(job):
                index.add(job, known.run_id, progress.run_of(known))

        def is_left(job: Job) -> bool:
            """A row that failed or waited is looked at again: a person may have resumed it."""
            if progress.status_of(job.key) not in _FINAL:
                return True
            run = progress.run_of(progress.rows[job.key]) if retry else None
            return bool(run and _fell_short(run))

        left = list(filter(is_left, jobs))
        if progress.rows:
            note(f"{len(jobs) - len(left)} of {len(jobs)} rows have ended, as {record} records.")
        try:
            if left:
                edits = _edits(jobs, progress)
                worker = partial(_Worker, reader, left, edits, progress, index, retry)
                _work(target, worker, len(jobs) - len(left), len(jobs), concurrency)
        finally:
            if progress.rows:
                write_results(results, _results(jobs, progress, results.with_suffix(".files")))
            else:  # It would hide the progress of the same results in another format.
                record.unlink()
        for job in [job for job in jobs if job.key in progress.changed][:_SHOWN]:
            note(f"{path}:{job.line}: {_why_not_run(progress, job)}")
        ended = (job for job in jobs if progress.status_of(job.key) in ("degraded", "failed"))
        if any((r := progress.run_of(progress.rows[j.key])) and _fell_short(r) for j in ended):
            note("To run again the rows that fell short and wrote nothing, add --retry.")
        if any(progress.status_of(job.key) == "waiting" for job in jobs):
            note("Some rows wait for a decision. `callsheet runs --inbox` lists their runs.")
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


def _secrets_of(target: connect.Target, crew: CrewInfo) -> list[str]:
    """The names of the secrets that the crew's tools send. A service does not list them."""
    if not isinstance(project := target.place, CompiledProject):
        return []
    codes = [project.functions.get(name) for name in project.crews[crew.name].tools]
    accesses = [each.access for each in codes if isinstance(each, Endpoint)]
    accesses += [each.server.access for each in codes if isinstance(each, McpTool)]
    return secret_names(
        text
        for each in accesses
        for text in (*each.templates, *each.fixed.values(), *(key.template for key in each.keys))
    )


def _fell_short(run: Run) -> bool:
    """It has not done all its work, and has written nothing, so a new run repeats nothing."""
    return is_harmless(run) and bool(run.status != "completed" or run.not_done)


def _edits(jobs: list[Job], progress: Progress) -> dict[str, str]:
    before = {
        key: each.row for key, each in progress.rows.items() if each.row and not each.replaced
    }
    return edited(before, {job.key: job.row for job in jobs}) if before else {}


def _why_not_run(progress: Progress, job: Job) -> str:
    run = progress.run_of(earlier := progress.changed[job.key])
    other = differing(job.row, earlier.row or job.row)
    same = ", ".join(repr(name) for name in job.row.cells if name not in other)
    match = f"the same {same}" if same else "much the same cells"
    match += f", and another {', '.join(map(repr, other))}" if other else ""
    what = f"made {', '.join(each.tool for each in run.effects)}" if run and run.effects else ""
    where = f" in run {earlier.run_id}" if earlier.run_id else ""
    return (
        f"Not run. Before it was changed, this row {what or 'may have made a write'}{where}. "
        f"That row had {match}. To run it all the same, put it in a file of its own."
    )


def _work(
    target: connect.Target,
    worker_for: Callable[[Backend, Callable[[], None]], "_Worker"],
    done: int,
    total: int,
    concurrency: int,
) -> None:
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with (
        target.connected() as thread,
        target.running_tools(),
        bars.Progress(*columns, console=console(True)) as bar,
    ):
        task = bar.add_task("", total=total, completed=done)
        worker = worker_for(thread.backend, lambda: bar.advance(task))
        working = thread.loop.spawn(worker.work(concurrency))
        try:
            working.result()
        except KeyboardInterrupt:
            note("Cancelling the rows under way. The same command goes on from here.")
            thread.loop.call(worker.stop())
            working.result()


class _Worker:
    """Runs `jobs`, so many at once. `edits` has the earlier key of each row that was edited."""

    def __init__(
        self,
        reader: RowReader,
        jobs: list[Job],
        edits: dict[str, str],
        progress: Progress,
        index: RowIndex,
        retry: bool,
        backend: Backend,
        advance: Callable[[], None],
    ) -> None:
        self._backend, self._progress, self._advance = backend, progress, advance
        self._reader, self._shared = reader, reader.shared
        self._edits, self._index, self._retry = edits, index, retry
        self._all, self._jobs = jobs, iter(jobs)
        self._under_way: dict[str, str] = {}
        self._stopping = False

    async def work(self, concurrency: int) -> None:
        rows = self._progress.rows
        new = [job for job in self._all if not (job.key in rows and rows[job.key].run_id)]
        await self._index.require_new(new, self._backend, "Nothing was run.")
        tasks = [asyncio.create_task(self._run_jobs()) for _ in range(concurrency)]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _run_jobs(self) -> None:
        while not self._stopping and (job := next(self._jobs, None)):
            if (was := self._edits.get(job.key)) and not await self._replace(was):
                self._progress.changed[job.key] = self._progress.rows[was]
            else:
                await self._run(job)
            self._advance()

    async def _replace(self, key: str) -> bool:
        """Stop the run that an edited row had. False if that has written, or may have."""
        earlier = self._progress.rows[key]
        if not (run_id := earlier.run_id):
            return False
        run = self._progress.run_of(earlier)
        if not (run and run.status in _FINAL):
            try:
                await self._backend.cancel(run_id)
                run = await self._backend.wait(run_id)
            except NotFound:
                return False
        harmless = is_harmless(run)
        self._progress.add(key, run=run, replaced=harmless)
        return harmless

    async def _run(self, job: Job) -> None:
        progress, backend = self._progress, self._backend
        earlier = progress.rows.get(job.key)
        ours = earlier and (earlier.interrupted or earlier.replaced)
        if not earlier or earlier.replaced:
            progress.add(job.key, row=job.row, replaced=False)
        secrets = job.secrets or self._shared.secrets
        run_id = earlier.run_id if earlier else None
        if earlier and run_id and self._retry and _fell_short(await backend.wait(run_id)):
            progress.add(job.key, retries=earlier.retries + 1, run_id=(run_id := None))
        if not run_id:
            run_id = await self._start(job, secrets)
        if ours and (await backend.wait(run_id)).status == "cancelled":
            with contextlib.suppress(Conflict):  # It is in the archive.
                again = Decision(decision="retry", secrets=secrets or None)
                await backend.decide(run_id, again)  # Its writes stand.
        self._under_way[job.key] = run_id
        if self._stopping:
            await self._cancel(job.key, run_id)
        run = await backend.wait(run_id)
        del self._under_way[job.key]
        self._index.add(job, run_id, run)
        progress.add(job.key, run=run, interrupted=self._stopping)

    async def _start(self, job: Job, secrets: dict[str, str]) -> str:
        retries = self._progress.rows[job.key].retries
        self._index.add(job)
        try:
            # Another command may have begun on a copy of the file since all rows were checked.
            await self._index.require_new([job], self._backend, "The batch has stopped.")
            given = job.identity | {"input": self._reader.with_files(job.input), "secrets": secrets}
            key = digest(job.key, retries) if retries else job.key
            run_id = await self._backend.start(self._shared.model_copy(update=given), key)
        except (InvalidInput, PermissionDenied, CrewFrozen):  # So it may be corrected freely.
            self._progress.add(job.key, replaced=True)
            self._index.remove(job)
            raise
        self._progress.add(job.key, run_id=run_id)
        self._index.add(job, run_id)
        return run_id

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
            yield place | {
                "id": earlier.run_id,
                "status": "changed",
                "reason": Problem(code="changed", message=_why_not_run(progress, job)),
                "output": None,
                "effects": [],
            }
        elif run := progress.run_of(progress.rows.get(job.key)):
            yield place | vars(run)
            if run.files and run.id.isalnum():
                write_files(run, folder / run.id)
