"""A project, loaded from a folder or defined in code, that runs its crews on a local Ray."""

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from callsheet.api.crews import Crew, as_sources, written_at
from callsheet.api.local import LocalSession
from callsheet.api.session import Session, Watcher
from callsheet.base.errors import parsed
from callsheet.base.values import Json, JsonObject
from callsheet.contracts.events import Entry
from callsheet.contracts.runs import Decision, Run, Submission, Verdict
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.project.sources import Sources
from callsheet.roles.admission import admit
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Choices

_log = logging.getLogger("callsheet")


class Runs:
    """Runs crews on a session that starts on first use and lasts until `close`."""

    def __init__(self, compiled: CompiledProject) -> None:
        self.compiled = compiled
        self._session: Session | None = None
        self._lock = threading.Lock()

    def _open(self) -> Session:
        raise NotImplementedError

    def _started(self) -> Session:
        with self._lock:
            if self._session is None:
                self._session = self._open()
                atexit.register(self.close)
            return self._session

    def run(
        self,
        crew: str | None = None,
        input: JsonObject | None = None,
        *,
        on_event: Watcher | None = None,
        **options: Any,
    ) -> Run:
        """Run a crew until it ends or waits. An interrupt cancels the run.

        `options` are the other fields of a Submission, such as `user` and `message`.
        """
        wanted = self._submission(crew, input, options)
        return self._started().start(wanted, on_event).result()

    async def arun(
        self,
        crew: str | None = None,
        input: JsonObject | None = None,
        *,
        on_event: Watcher | None = None,
        **options: Any,
    ) -> Run:
        """Like `run`. Cancelling the caller cancels the run."""
        wanted = self._submission(crew, input, options)
        session = self._session or await asyncio.to_thread(self._started)
        return await session.start(wanted, on_event).aresult()

    def _submission(
        self, crew: str | None, given: JsonObject | None, options: JsonObject
    ) -> Submission:
        """Checked before anything is started for it."""
        wanted = parsed(Submission, crew=crew, input=given or {}, **options)
        admit(self.compiled, wanted)
        return wanted

    def resume(
        self,
        run_id: str,
        decision: Verdict | None = None,
        waiting_id: str | None = None,
        *,
        text: str | None = None,
        result: Json = None,
    ) -> Run:
        """Go on with a run: one that waits for a `decision`, or one that was left unfinished."""
        fields = {"waiting_id": waiting_id, "decision": decision, "text": text, "result": result}
        given = parsed(Decision, **fields) if decision else None
        return self._started().resume(run_id, given, None).result()

    def cancel(self, run_id: str) -> Run:
        session = self._started()
        session.call(session.counter.cancel(run_id))
        return self.resume(run_id)

    def trace(self, run_id: str) -> list[Entry]:
        session = self._started()
        return session.call(session.counter.trace(run_id))

    def close(self) -> None:
        with self._lock:
            if self._session:
                atexit.unregister(self.close)
                session, self._session = self._session, None
                session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _unwrapped(sources: Sources) -> CompiledProject:
    compiled = check(sources).unwrap()
    for warning in sources.findings.warnings:
        _log.warning("%s", warning)
    return compiled


class Project(Runs):
    """Models and crews. Raises ProjectError, with every fault, if they do not fit together."""

    def __init__(self, *, crews: Mapping[str, Crew], **settings: Json) -> None:
        """`settings` are the other keys of callsheet.yaml, such as `models` and `tools`."""
        super().__init__(_unwrapped(as_sources(settings, crews, written_at())))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], model: str | None = None) -> Self:
        """`model` takes the place of all of the project's, as `--model` does."""
        project = cls.__new__(cls)
        Runs.__init__(project, _unwrapped(read_folder(Path(folder), Choices(model=model))))
        return project

    def _open(self) -> Session:
        return LocalSession(self.compiled, _log.info)
