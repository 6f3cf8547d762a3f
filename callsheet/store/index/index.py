"""The index as a process's event loop sees it. The database is opened on first use."""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from callsheet.base.errors import Conflict, Unavailable, last_line
from callsheet.base.tasks import cancel_and_wait
from callsheet.store.index.backlog import Backlog
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection

if TYPE_CHECKING:
    from callsheet.store.index.database import Database

T = TypeVar("T")
NO_INDEX = "A cluster has an index of runs only if `archive.index` names a PostgreSQL database."
_log = logging.getLogger(__name__)


class IndexDown(Unavailable):
    """Its `cause` can name hosts and files, so it is for the operator alone."""

    def __init__(self, cause: str) -> None:
        super().__init__("The index of runs cannot be used now. Runs go on, and it will catch up.")
        self.cause = cause


class Index:
    """`name` tells this store's tables from those of others in the same database."""

    def __init__(self, url: str | None, name: str, connection: Connection, keys: Keys) -> None:
        self.url, self._name, self.backlog = url, name, Backlog(connection, keys)
        self._database: Database | None = None
        self._opening = threading.Lock()
        # A database that hangs must not take the threads that the rest of the process needs.
        self._threads = ThreadPoolExecutor(4, "callsheet-index")
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._next: dict[str, asyncio.Task[Any]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def call(self, work: Callable[["Database"], T]) -> T:
        if not self.url:
            raise Conflict(NO_INDEX)  # Which no client tries again.
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._call, work)

    def _call(self, work: Callable[["Database"], T]) -> T:
        from sqlalchemy.exc import SQLAlchemyError

        from callsheet.store.index.dialects import open_database

        try:
            with self._opening:
                self._database = self._database or open_database(self.url or "", self._name)
            return work(self._database)
        except (SQLAlchemyError, OSError, Unavailable) as error:
            # Only the driver's first line, since the rest can quote a row.
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            raise IndexDown(last_line(cause)) from None

    def shared(self, job: str, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """A round of the job that begins after this call, and goes on if its callers give up."""

        async def in_turn() -> T:
            async with self._turns[job]:
                del self._next[job]
                return await work()

        def ended(task: asyncio.Task[Any]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()):
                _log.debug("The index's %s has stopped: %r", job, error)

        if job not in self._next:
            self._next[job] = task = asyncio.create_task(in_turn())
            self._tasks.add(task)
            task.add_done_callback(ended)
        return asyncio.shield(self._next[job])

    async def close(self) -> None:
        await cancel_and_wait(*self._tasks)
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._database:
            self._database.engine.dispose()
