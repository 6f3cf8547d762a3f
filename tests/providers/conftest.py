import contextlib
import os

import pytest

from callsheet.serve.wiring import clients_for
from tests.providers import openai_like as like, others
from tests.providers.server import ProviderServer

APIS = {
    "openai": like.Responses,
    "azure": like.Azure,
    "anthropic": others.Anthropic,
    "google": others.Google,
    "bedrock": others.Bedrock,
    "mistral": like.Mistral,
    "groq": like.Groq,
    "openrouter": like.OpenRouter,
    "deepseek": like.DeepSeek,
}
URLS = {
    "url openai": like.Responses,
    "url deepseek": like.DeepSeek,
    "url gemini": like.GeminiAsChat,
    "url openrouter": like.OpenRouter,
}


@pytest.fixture(autouse=True)
def _dummy_accounts(monkeypatch):
    """No SDK may find a real credential, or look for one."""
    for name in os.environ:
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) or name.upper().endswith(
            ("_KEY", "_PROXY")
        ):
            monkeypatch.delenv(name)
    dummies = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy-credential")
    dummies |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    dummies |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}
    for name, value in (dummies | {"MISTRAL_SDK_TELEMETRY": "false"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def provide():
    """A server that plays the steps, and the settings of a model on it."""
    with contextlib.ExitStack() as stack:

        def provide(name, *steps, **settings):
            server = ProviderServer((APIS | URLS)[name](), *steps)
            stack.callback(server.close)
            own = {"provider": name} if name in APIS else {}
            return server, {"url": server.url, "name": server.api.name, **own, **settings}

        yield provide


class OnItsLoop:
    """aiohttp wants its session made on the loop that uses it."""

    def __init__(self, make, skip_forced):
        self._make, self._client, self.skip_forced = make, None, skip_forced

    async def ready(self):
        self._client = self._client or self._make()
        return True

    def complete(self, *request):
        return self._client.complete(*request)

    def stream(self, *request):
        return self._client.stream(*request)

    async def close(self):
        if self._client:
            await self._client.close()


@pytest.fixture
def real(provide, start):
    """A runtime with the clients that the project's models really get."""

    def real(project, skip_forced=False):
        clients = clients_for(project.compiled.settings.models)
        return start(project, model={n: OnItsLoop(c, skip_forced) for n, c in clients.items()})

    return real
