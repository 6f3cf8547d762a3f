"""The session behind `callsheet run` and `Project.run`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from callsheet.actors.mailbox import Link, Pool
from callsheet.api.session import Session
from callsheet.contracts.runs import Run
from callsheet.roles.definition import CompiledProject
from callsheet.serve.local import local_staff
from callsheet.service.local import Desk
from callsheet.service.runs import prepare
from callsheet.store.connection import Address
from callsheet.store.local import Notify, project_store
from callsheet.store.store import Store

LATE_WRITE_SECONDS = 10


@contextlib.asynccontextmanager
async def checked_store(address: Address, compiled: CompiledProject) -> AsyncIterator[Store]:
    async with Store(address, patience=0) as store:
        await store.require_durable()
        await prepare(store, compiled)
    async with Store(address) as store:
        yield store


class LocalSession(Session):
    counter: Desk

    def __init__(
        self, compiled: CompiledProject, notify: Notify, address: Address | None = None
    ) -> None:
        """Without an `address`, it uses the project's own store."""
        super().__init__()
        self._webhook, home = compiled.settings.webhook, compiled.root or Path.cwd()
        try:
            address = address or self.exits.enter_context(
                project_store(home, compiled.settings, notify)
            )
            self._store = self.enter(checked_store(address, compiled))
            self._staff = self.exits.enter_context(local_staff(compiled, address, notify))
        except BaseException:
            self.close()
            raise
        runners = Pool([])
        runners.links += [
            Link(each.exchange.remote, lambda: runners.load) for each in self._staff["runner"]
        ]
        self.counter = Desk(self._store, compiled, runners, self._on_waiting)

    async def _on_waiting(self, run: Run) -> None:
        """Our actors end with us, so a late write and the webhook get their chance now."""
        if run.waiting and run.waiting.kind == "in_doubt":
            late = [
                each.finish_writes.remote(LATE_WRITE_SECONDS) for each in self._staff["executor"]
            ]
            await asyncio.gather(*late, return_exceptions=True)
        if self._webhook:
            from callsheet.service.webhooks import WebhookSender

            await WebhookSender(self._store, self._webhook).deliver()
