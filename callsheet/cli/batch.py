"""`callsheet run --batch`: one run per row, a results file, and going on after an interruption."""

import asyncio
import contextlib
import csv
import fcntl
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import typer
from rich import progress as bars

from callsheet.api import session
from callsheet.api.client import AsyncClient
from callsheet.cli import common, reach
from callsheet.cli.files import write_files
from callsheet.cli.rows import Rows
from callsheet.cli.terminal import console, emit, note, say
from callsheet.contracts.errors import InvalidInput
from callsheet.contracts.runs import CrewInfo, Decision, Run, Submission
from callsheet.contracts.values import Frozen, as_text, digest, dumps
from callsheet.roles.definition import Blueprint

_FINAL = ("completed", "degraded")


@dataclass(frozen=True)
class _Job:
    line: int
    wanted: Submission
    key: str


class _Note(Frozen):
    """A row's run. `interrupted` says that it was we who cancelled it."""

    key: str
    run: Run | None = None
    interrupted: bool = False


class _Progress:
    """A batch's id, and then a line for each row that is settled.

    A row's idempotency key comes from the id and the row's content. So a row gets the run that
    it already has, even if the file was sorted or the command was killed before it wrote here.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        file.truncate(file.tell() - len(torn))
        self.batch = lines[0].decode() if lines else secrets.token_hex(16)
        if not lines:
            self._write(self.batch)
        self.notes = {each.key: each for each in map(_Note.model_validate_json, lines[1:])}

    def _write(self, line: str) -> None:
        self._file.write(f"{line}\n".encode())
        self._file.flush()

    def add(self, entry: _Note) -> None:
        self.notes[entry.key] = entry
        self._write(entry.model_dump_json())

    def run_of(self, job: _Job) -> Run | None:
        return self.notes[job.key].run if job.key in self.notes else None


@contextlib.contextmanager
def _open_progress(path: Path) -> Iterator[_Progress]:
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "a+b"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            progress = _Progress(file)
        except BlockingIOError:
            raise InvalidInput("Another command is working on this batch.") from None
        except (OSError, ValueError) as error:
            raise InvalidInput(f"{path} cannot be used: {error}") from None
        yield progress


def run_batch(
    target: Blueprint | AsyncClient,
    crew: CrewInfo,
    shared: Submission,
    path: Path,
    results: Path | None,
    concurrency: int,
    as_json: bool,
) -> typer.Exit:
    reader = Rows(path, crew, shared)
    rows = reader.read()
    if reader.ignored:
        note((f"Not inputs, so passed over: {', '.join(sorted(reader.ignored))}", "dim"))
    results = results or path.with_name(f"{path.stem}.results.jsonl")
    record = results.with_name(f"{results.name}.progress")
    if results.exists() and not record.exists():
        raise InvalidInput(
            f"{results} is not this batch's. Move it, or name another with --results."
        )
    with _open_progress(record) as progress:
        seen: Counter[str] = Counter()
        jobs = []
        for line, wanted in rows:
            seen[content := digest(wanted.model_dump(mode="json"))] += 1
            jobs.append(_Job(line, wanted, digest(progress.batch, content, seen[content])))
        # A row that failed or waited is looked at again, since a person may have resumed it.
        left = [
            job for job in jobs if not (run := progress.run_of(job)) or run.status not in _FINAL
        ]
        if progress.notes:
            note(
                f"{len(jobs) - len(left)} of {len(jobs)} rows are done. "
                f"To start afresh, delete {record} and the results."
            )
        try:
            if left:
                _work(target, left, len(jobs), progress, concurrency)
        finally:
            _write_results(results, jobs, progress)
    counts = Counter(run.status if (run := progress.run_of(job)) else "not_run" for job in jobs)
    if as_json:
        emit({"results": str(results), "rows": len(jobs), "statuses": counts})
    else:
        say(
            ", ".join(f"{n} {status.replace('_', ' ')}" for status, n in counts.items()),
            f". Results: {results}",
        )
    codes = {common.EXIT_CODES.get(status, 1) for status in counts}
    return typer.Exit(next((code for code in (1, 3, 4) if code in codes), 0))


def _work(
    target: Blueprint | AsyncClient,
    jobs: list[_Job],
    total: int,
    progress: _Progress,
    concurrency: int,
) -> None:
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with reach.session_on(target) as place, bars.Progress(*columns, console=console(True)) as bar:
        task = bar.add_task("", total=total, completed=total - len(jobs))
        worker = _Worker(place.counter, jobs, progress, lambda: bar.advance(task))
        working = place.spawn(worker.work(concurrency))
        try:
            working.result()
        except KeyboardInterrupt:
            note("Cancelling the rows under way. The same command goes on from here.")
            place.call(worker.stop())
            working.result()


class _Worker:
    def __init__(
        self,
        counter: session.Counter,
        jobs: list[_Job],
        progress: _Progress,
        advance: Callable[[], None],
    ) -> None:
        self._counter, self._jobs, self._progress, self._advance = (
            counter,
            iter(jobs),
            progress,
            advance,
        )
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
            earlier = self._progress.notes.get(job.key)
            known = earlier and earlier.run and earlier.run.id
            run_id = known or await self._counter.start(job.wanted, job.key)
            if (
                earlier
                and earlier.interrupted
                and (await self._counter.settle(run_id)).status == "cancelled"
            ):
                await self._counter.decide(run_id, Decision(decision="retry"))  # Its writes stand.
            self._under_way[job.key] = run_id
            if self._stopping:
                await self._cancel(job.key, run_id)
            run = await self._counter.settle(run_id)
            del self._under_way[job.key]
            self._progress.add(_Note(key=job.key, run=run, interrupted=self._stopping))
            self._advance()

    async def _cancel(self, key: str, run_id: str) -> None:
        self._progress.add(_Note(key=key, interrupted=True))
        await self._counter.cancel(run_id)

    async def stop(self) -> None:
        self._stopping = True
        await asyncio.gather(*(self._cancel(*each) for each in self._under_way.items()))


def _write_results(path: Path, jobs: list[_Job], progress: _Progress) -> None:
    settled = [(job, run) for job in jobs if (run := progress.run_of(job))]
    draft = path.with_name(f"{path.name}.tmp")
    as_csv = path.suffix.lower() == ".csv"
    with open(draft, "w", encoding="utf-8-sig" if as_csv else "utf-8", newline="") as file:
        if as_csv:
            table = csv.writer(file)
            table.writerow(["line", "input", "id", "status", "reason", "output", "effects"])
            for job, run in settled:
                why = run.reason or run.waiting
                cells = [
                    job.line,
                    job.wanted.input,
                    run.id,
                    run.status,
                    why and why.message,
                    run.output,
                    run.effects,
                ]
                table.writerow(map(_cell, cells))
        else:
            for job, run in settled:
                file.write(dumps({"line": job.line, "input": job.wanted.input, **dict(run)}) + "\n")
    draft.replace(path)
    for _, run in settled:
        if run.id.isalnum():
            write_files(run, path.with_suffix(".files") / run.id)


def _cell(value: object) -> str:
    """A spreadsheet would run a text that starts like a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] in ("\t", "\r") else text
