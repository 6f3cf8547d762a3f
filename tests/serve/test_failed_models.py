"""A hosted model that fails to load says why, and is tried again."""

import asyncio
from functools import partial
from pathlib import Path

import pytest

from callsheet.models.client import ModelError
from callsheet.roles.settings import ModelSpec
from tests.commands import ROOT


class Engine:
    def __init__(self, config):
        self._said = Path(config["source"], "weights").read_text()

    async def start(self):
        pass

    async def complete(self, body):
        return {"said": self._said}


async def until_ready(client):
    async with asyncio.timeout(120):
        while not await client.ready():  # noqa: ASYNC110
            await asyncio.sleep(0.2)


@pytest.mark.ray
async def test_a_model_that_scales_from_zero_and_fails_to_load(cluster, tmp_path):
    from ray import serve

    from callsheet.serve.models import ServeModel, host_models, reload_failed, start_serve

    variables = {"CALLSHEET_ENGINE": f"{__name__}:Engine", "PYTHONPATH": str(ROOT)}
    model = ModelSpec(
        source=str(tmp_path), replicas={"min": 0}, runtime_env={"env_vars": variables}
    )
    host = partial(host_models, {"m": model}, "failing-", gpus=False, shared_machine=True)
    await asyncio.to_thread(start_serve)
    try:
        client = ServeModel((await asyncio.to_thread(host))["m"])
        with pytest.raises(ModelError, match="Its deployment failed") as raised:
            await until_ready(client)
        assert "FileNotFoundError" in raised.value.detail
        (tmp_path / "weights").write_text("Mended.")
        await reload_failed(host, pause=0)
        await asyncio.sleep(0.3)  # Until the client asks Serve again.
        await until_ready(client)
        assert await client.complete({}, "run") == {"said": "Mended."}
    finally:
        await asyncio.to_thread(serve.shutdown)
