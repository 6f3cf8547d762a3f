"""A project, loaded from a folder or defined in code, that runs its crews on a local Ray."""

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from callsheet.actors.desk import Watcher
from callsheet.api.crews import Crew, as_sources, written_at
from callsheet.api.local import LocalSession
from callsheet.api.session import Session
from callsheet.contracts.events import Entry
from callsheet.contracts.runs import Run
from callsheet.contracts.values import JsonObject
from callsheet.roles.checks import check
from callsheet.roles.definition import Blueprint
from callsheet.roles.loader import read_folder

_log = logging.getLogger("callsheet")


class Runs:
    """Runs crews on a session that starts on first use and lasts until `close`."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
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
        user: str | None = None,
        on_event: Watcher | None = None,
    ) -> Run:
        """Run a crew until it ends or waits. An interrupt cancels the run."""
        self.blueprint.crew(crew).admit(input or {})  # Before anything is started for it.
        return self._started().start(crew, input or {}, user, on_event).result()

    async def arun(
        self,
        crew: str | None = None,
        input: JsonObject | None = None,
        *,
        user: str | None = None,
        on_event: Watcher | None = None,
    ) -> Run:
        """Like `run`. Cancelling the caller cancels the run."""
        if not (session := self._session):
            self.blueprint.crew(crew).admit(input or {})
            session = await asyncio.to_thread(self._started)
        return await session.start(crew, input or {}, user, on_event).aresult()

    def resume(self, run_id: str) -> Run:
        """Go on with a run that was left unfinished, or whose late result has come."""
        session = self._started()
        return session.call(session.drive(run_id, None))

    def trace(self, run_id: str) -> list[Entry]:
        session = self._started()
        return session.call(session.desk.store.journal.read(run_id))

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


class Project(Runs):
    """Models and crews. Raises ProjectError, with every fault, if they do not fit together."""

    def __init__(
        self, *, models: Mapping[str, JsonObject], crews: Mapping[str, Crew], name: str = "default"
    ) -> None:
        sources = as_sources({"name": name, "models": dict(models)}, crews, written_at())
        super().__init__(check(sources).unwrap())

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        project = cls.__new__(cls)
        Runs.__init__(project, check(read_folder(Path(folder))).unwrap())
        return project

    def _open(self) -> Session:
        return LocalSession(self.blueprint, _log.info)
