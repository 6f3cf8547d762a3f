"""Putting into the store what a project's runs will need."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from callsheet.project.passages import read_document
from callsheet.roles.definition import CompiledProject
from callsheet.service.cleanup import declare_use, in_use
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store


async def prepare(store: Store, compiled: CompiledProject) -> None:
    await store.require_own_key()
    await store.require_own_project(compiled.settings)
    tools = [spec for crew in compiled.crews.values() for spec in crew.tools.values()]
    await store.keyed_tools.register(tools, compiled.functions)
    for definition in (each for crew in compiled.crews.values() for each in crew.family):
        await store.catalog.publish(definition)
        for name, label in definition.documents.items():
            if not await store.knowledge.has(name):
                note, home = definition.notes.get(name), compiled.root or Path()
                await store.knowledge.put(
                    name, await asyncio.to_thread(read_document, home, label, note)
                )


@contextlib.asynccontextmanager
async def checked_store(address: Address, compiled: CompiledProject) -> AsyncIterator[Store]:
    async with Store(address, patience=0) as store:
        await store.require_durable()
        await declare_use(store, compiled)
        await prepare(store, compiled)
    async with Store(address) as store, in_use(store, compiled):
        yield store
