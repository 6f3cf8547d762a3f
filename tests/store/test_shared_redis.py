"""Projects without a `name` do not come to share an outside Redis."""

from dataclasses import replace

import pytest

from callsheet import Crew, Project, Role, Task, Unavailable
from callsheet.cli.connect import with_store
from callsheet.service.prepare import prepare
from callsheet.store.local import local_server
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store
from tests.desk import MODELS, write_project
from tests.journals.dump import restore
from tests.journals.shop import CHAIN_KEY
from tests.store.test_stored import FOLDER


@pytest.fixture
async def store(tmp_path):
    with local_server(tmp_path, print, durable=False) as url:
        async with Store(Address(url, "default", CHAIN_KEY)) as store:
            yield store


def having(*crews, **settings):
    task = Task(agent=Role("Worker"), description="Work.")
    return Project(models=MODELS, crews=dict.fromkeys(crews, Crew([task])), **settings).compiled


async def test_a_second_project_is_refused_and_the_first_goes_on_and_changes(store):
    await prepare(store, having("refunds", "returns").only("refunds"))
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"refunds, returns\. Give this one its own `name`"):
            await prepare(store, having("billing"))
    for crews in (["returns"], ["returns", "moves"], ["moves"]):
        await prepare(store, having(*crews))
    await prepare(store, having("renamed", name="default"))
    await prepare(store, having("renamed"))
    for project in ("billing", "local", "local"):
        async with Store(replace(store.address, project=project)) as other:
            await prepare(other, having(f"crew_{id(other)}"))


async def test_a_store_of_format_1_belongs_to_the_project_that_wrote_it(store):
    await restore(store, FOLDER / "redis.json")
    with pytest.raises(Unavailable, match="refunds"):
        await prepare(store, having("billing"))
    await prepare(store, having("refunds"))


def test_commands_that_start_nothing_do_not_reach_the_other_projects_keys(tmp_path, monkeypatch):
    def keys(name, settings):
        folder = write_project(tmp_path / name, {"callsheet.yaml": settings})
        return with_store(folder, lambda backend: backend.store.api_keys.list_keys())

    with local_server(tmp_path / "redis", print, durable=False) as url:
        monkeypatch.setenv("CALLSHEET_REDIS_URL", url)
        monkeypatch.setenv("CALLSHEET_CHAIN_KEY", CHAIN_KEY.decode())
        assert keys("first", "crews: {refunds: {}}") == []
        with pytest.raises(Unavailable, match="another project"):
            keys("second", "crews: {billing: {}}")
        assert keys("second", "name: billing\ncrews: {billing: {}}") == []
