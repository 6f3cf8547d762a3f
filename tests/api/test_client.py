"""The client, against a service of another release."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from callsheet import AsyncClient
from tests.desk import one_task


@pytest.fixture
def run(start):
    return start(one_task(), "Done.").run()


async def test_it_sends_no_unused_field_and_passes_over_unknown_ones(run):
    newer = run.model_dump(mode="json") | {"added": 1}
    newer["usage"]["added"] = 1

    async def answer(request):
        assert await request.json() == {"user": "ann"}
        return web.json_response(newer)

    app = web.Application()
    app.router.add_post("/v1/runs", answer)
    async with Server(app) as server, AsyncClient(str(server.make_url("")), "key") as client:
        assert await client.run(user="ann", secrets={}) == run


async def test_it_goes_through_the_environments_proxy(run, monkeypatch):
    async def answer(request):
        assert request.headers["Host"] == "127.0.0.2:1"
        return web.json_response(run.model_dump(mode="json"))

    app = web.Application()
    app.router.add_get("/v1/runs/{id}", answer)
    async with Server(app) as proxy, AsyncClient("http://127.0.0.2:1", "key", 0) as client:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", str(proxy.make_url("")))
        assert (await client.get(run.id)).output == "Done."
