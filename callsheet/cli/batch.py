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

from callsheet.base.errors import (
    Conflict,
    CrewFrozen,
    InvalidInput,
    NotFound,
    PermissionDenied,
    Problem,
)
from callsheet.base.values import Frozen, JsonObject, as_text, digest, dumps
from callsheet.cli import common, connect
from callsheet.cli.edits import Row, edited
from callsheet.cli.files import write_files
from callsheet.cli.rows import Rows
from callsheet.cli.terminal import console, emit, note, say
from callsheet.contracts.runs import ENDED, CrewInfo, Decision, Run, Submission
from callsheet.service.backend import Backend

_FINAL = ("completed", "degraded")
_COLUMNS = ("line", "input", "id", "status", "reason", "output", "effects")
# Keys in progress files are made of these, so a field that Submission gains must stay out.
_CONTENT = {"crew", "input", "message", "user", "conversation", "scopes", "priority"}


@dataclass(frozen=True)
class _Job:
    line: int
    wanted: Submission
    key: str
    row: Row


class _Note(Frozen):
    """A row's run. `interrupted` says that it was we who cancelled it.

    `replaced` says that the row has been edited since, and has run in its new form.
    """

    key: str
    row: Row | None = None
    run_id: str | None = None
    replaced: bool = False
    run: Run | None = None
    interrupted: bool = False


class _Progress:
    """A batch's id, and then a line for each thing that is learnt of a row.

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
        self.notes: dict[str, _Note] = {}
        self.changed: dict[str, _Note] = {}  # Rows that are not run, each with what it was.
        for line in lines[1:]:
            self._merge(_Note.model_validate_json(line))

    def _merge(self, news: _Note) -> None:
        told = {name: getattr(news, name) for name in news.model_fields_set}
        told |= {"run_id": news.run.id} if news.run else {}
        self.notes[news.key] = self.notes.get(news.key, news).model_copy(update=told)

    def _write(self, line: str) -> None:
        self._file.write(f"{line}\n".encode())
        self._file.flush()

    def add(self, entry: _Note) -> None:
        self._merge(entry)
        self._write(entry.model_dump_json(include=entry.model_fields_set))

    def edits(self, jobs: list[_Job]) -> dict[str, str]:
        before = {
            key: each.row for key, each in self.notes.items() if each.row and not each.replaced
        }
        return edited(before, {job.key: job.row for job in jobs})

    def status_of(self, job: _Job) -> str:
        if job.key in self.changed:
            return "changed"
        return run.status if (run := self.run_of(job)) else "not_run"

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
    target: connect.Target,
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
        jobs: list[_Job] = []
        for line, wanted in rows:
            seen[content := digest(wanted.model_dump(mode="json", include=_CONTENT))] += 1
            about = wanted.model_dump(include={"user", "conversation"}, exclude_none=True)
            row = Row(cells=about | wanted.input, after=jobs[-1].key if jobs else "")
            jobs.append(_Job(line, wanted, digest(progress.batch, content, seen[content]), row))
        for job in jobs:
            if (known := progress.notes.get(job.key)) and known.row != job.row:
                progress.add(_Note(key=job.key, row=job.row))
        edits = progress.edits(jobs)
        # A row that failed or waited is looked at again, since a person may have resumed it.
        left = [job for job in jobs if progress.status_of(job) not in _FINAL]
        if progress.notes:
            note(
                f"{len(jobs) - len(left)} of {len(jobs)} rows are done. "
                f"To start afresh, delete {record} and the results."
            )
        try:
            if left:
                _work(target, left, edits, len(jobs), progress, concurrency)
        finally:
            _write_results(results, jobs, progress)
    for job in jobs:
        if earlier := progress.changed.get(job.key):
            note(f"{path}:{job.line}: {_why_not_run(earlier)}")
    counts = Counter(map(progress.status_of, jobs))
    if as_json:
        emit({"results": str(results), "rows": len(jobs), "statuses": counts})
    else:
        say(
            ", ".join(f"{n} {status.replace('_', ' ')}" for status, n in counts.items()),
            f". Results: {results}",
        )
    codes = {common.EXIT_CODES.get(status, 1) for status in counts}
    return typer.Exit(next((code for code in (1, 3, 4) if code in codes), 0))


def _why_not_run(earlier: _Note) -> str:
    run = earlier.run
    what = f"made {', '.join(each.tool for each in run.effects)}" if run and run.effects else ""
    where = f" in run {earlier.run_id}" if earlier.run_id else ""
    return (
        f"Not run. Before it was changed, this row {what or 'may have made a write'}{where}. "
        "To run it all the same, put it in a file of its own."
    )


def _work(
    target: connect.Target,
    jobs: list[_Job],
    edits: dict[str, str],
    total: int,
    progress: _Progress,
    concurrency: int,
) -> None:
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with (
        target.connected() as thread,
        target.running_tools(),
        bars.Progress(*columns, console=console(True)) as bar,
    ):
        task = bar.add_task("", total=total, completed=total - len(jobs))
        worker = _Worker(thread.backend, jobs, edits, progress, lambda: bar.advance(task))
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
        jobs: list[_Job],
        edits: dict[str, str],
        progress: _Progress,
        advance: Callable[[], None],
    ) -> None:
        self._backend, self._jobs, self._progress, self._advance = (
            backend,
            iter(jobs),
            progress,
            advance,
        )
        self._edits = edits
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
        run = earlier.run
        if not (run and run.status in _FINAL):
            try:
                await self._backend.cancel(run_id)
                run = await self._backend.wait(run_id)
            except NotFound:
                return False
        harmless = run.status in ENDED and not (run.effects or run.unknown_effects)
        self._progress.add(_Note(key=key, run=run, replaced=harmless))
        return harmless

    async def _run(self, job: _Job) -> None:
        progress, backend = self._progress, self._backend
        earlier = progress.notes.get(job.key)
        if not earlier or earlier.replaced:
            progress.add(_Note(key=job.key, row=job.row, replaced=False))
        if not (run_id := earlier.run_id if earlier else None):
            try:
                run_id = await backend.start(job.wanted, job.key)
            except (InvalidInput, PermissionDenied, CrewFrozen):  # So it may be corrected freely.
                progress.add(_Note(key=job.key, replaced=True))
                raise
            progress.add(_Note(key=job.key, run_id=run_id))
        ours = earlier and (earlier.interrupted or earlier.replaced)
        if ours and (await backend.wait(run_id)).status == "cancelled":
            with contextlib.suppress(Conflict):  # It is in the archive.
                await backend.decide(run_id, Decision(decision="retry"))  # Its writes stand.
        self._under_way[job.key] = run_id
        if self._stopping:
            await self._cancel(job.key, run_id)
        run = await backend.wait(run_id)
        del self._under_way[job.key]
        progress.add(_Note(key=job.key, run=run, interrupted=self._stopping))

    async def _cancel(self, key: str, run_id: str) -> None:
        self._progress.add(_Note(key=key, interrupted=True))
        await self._backend.cancel(run_id)

    async def stop(self) -> None:
        self._stopping = True
        await asyncio.gather(*(self._cancel(*each) for each in self._under_way.items()))


def _write_results(path: Path, jobs: list[_Job], progress: _Progress) -> None:
    rows: list[JsonObject] = []
    for job in jobs:
        place = {"line": job.line, "input": job.wanted.input}
        if earlier := progress.changed.get(job.key):
            why = Problem(code="changed", message=_why_not_run(earlier))
            effects = earlier.run.effects if earlier.run else []
            rows.append(
                place
                | {
                    "id": earlier.run_id,
                    "status": "changed",
                    "reason": why,
                    "output": None,
                    "effects": effects,
                }
            )
        elif run := progress.run_of(job):
            rows.append(place | dict(run))
    draft = path.with_name(f"{path.name}.tmp")
    as_csv = path.suffix.lower() == ".csv"
    with open(draft, "w", encoding="utf-8-sig" if as_csv else "utf-8", newline="") as file:
        if as_csv:
            table = csv.writer(file)
            table.writerow(_COLUMNS)
            for row in rows:
                told = row["reason"] or row.get("waiting")
                cells = row | {"reason": told and told.message}
                table.writerow(_cell(cells[each]) for each in _COLUMNS)
        else:
            file.writelines(dumps(row) + "\n" for row in rows)
    draft.replace(path)
    for run in map(progress.run_of, jobs):
        if run and run.id.isalnum():
            write_files(run, path.with_suffix(".files") / run.id)


def _cell(value: object) -> str:
    """A spreadsheet would run a text that starts like a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] in ("\t", "\r") else text
