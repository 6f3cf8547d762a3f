"""A model behind any OpenAI-compatible URL."""

import contextlib
import os
from collections.abc import AsyncGenerator

import aiohttp
from pydantic_core import from_json
from yarl import URL

from callsheet.base.secrecy import mask_secrets
from callsheet.base.values import JsonObject, shorten
from callsheet.contracts.scheduling import Capacity
from callsheet.models.capacity import MetricsReader
from callsheet.models.client import ModelError, status_error
from callsheet.models.wire import encode
from callsheet.roles.remote import proxy_for, read_up_to, retry_after
from callsheet.roles.settings import ModelSpec

MAX_RESPONSE_BYTES = 16_000_000
MAX_STREAM_BYTES = 64_000_000  # Each token comes with some 300 bytes around it.
_TOO_LARGE = "Its server's response is too large."
_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
_FINISHED = {"choices": [{"finish_reason": "stop"}]}


async def _events(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
    """Each event's data. Model servers put it on one line."""
    line, size = bytearray(), 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > MAX_STREAM_BYTES:
            raise ModelError("model_error", _TOO_LARGE)
        for part in chunk.splitlines(keepends=True):
            line += part
            if line.endswith((b"\n", b"\r")):
                if line.startswith(b"data:") and (data := line[5:].strip()):
                    yield bytes(data)
                line.clear()


class HttpModel:
    def __init__(self, model: ModelSpec, url: str | None = None) -> None:
        base = URL(url or model.urls[0])
        route = "/embeddings" if model.engine == "embedding" else "/chat/completions"
        path = base.path.rstrip("/").removesuffix(route)
        self._url = base.with_path(path + route).with_query(base.query)
        self._key = os.environ.get(model.api_key_env or "", "").strip()
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=headers,
            proxy=proxy_for(str(base)),
        )
        self.cache_tokens = MetricsReader(self._session, base.with_path(path)).cache_tokens

    async def replicas(self, wanted: float) -> list[Capacity]:
        return [Capacity(tokens=await self.cache_tokens())]

    def at(self, replica: str) -> "HttpModel":
        return self

    async def ready(self) -> bool:
        return True

    async def complete(self, body: JsonObject, run_id: str, traceparent: str = "") -> JsonObject:
        try:
            async with self._post(body, traceparent) as response:
                return await self._whole(response)
        except aiohttp.ClientError as error:
            raise self._unreachable(error) from None

    async def stream(
        self, body: JsonObject, run_id: str, traceparent: str = ""
    ) -> AsyncGenerator[JsonObject, None]:
        """A server that refuses to stream, or ignores being asked to, gives one chunk."""
        try:
            async with self._post(body | _STREAM, traceparent) as response:
                if response.status == 200 and response.content_type == "text/event-stream":
                    async with contextlib.aclosing(_events(response)) as events:
                        async for data in events:
                            yield _FINISHED if data == b"[DONE]" else self._parsed(data)
                else:
                    yield await self._whole(response)
        except aiohttp.ClientError as error:
            raise self._unreachable(error) from None
        except ModelError as error:
            if response.status not in (400, 422) or "stream" not in error.detail.lower():
                raise
            yield await self.complete(body, run_id, traceparent)

    def _post(
        self, body: JsonObject, traceparent: str
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers = {"traceparent": traceparent} if traceparent else {}
        return self._session.post(
            self._url, data=encode(body), headers=headers, allow_redirects=False
        )

    def _unreachable(self, error: aiohttp.ClientError) -> ModelError:
        detail = self._detail(f"{type(error).__name__}: {error}")
        return ModelError("model_error", "Its server cannot be reached.", 0, detail)

    async def _whole(self, response: aiohttp.ClientResponse) -> JsonObject:
        if (data := await read_up_to(MAX_RESPONSE_BYTES, response.content.iter_any())) is None:
            raise ModelError("model_error", _TOO_LARGE)
        if response.status != 200:
            pause = retry_after(response.headers.get("Retry-After", ""))
            raise status_error(response.status, pause, self._detail(data.decode(errors="replace")))
        return self._parsed(data)

    def _parsed(self, data: bytes) -> JsonObject:
        try:
            completion: JsonObject = from_json(data)
        except ValueError:
            detail = self._detail(data.decode(errors="replace"))
            raise ModelError("model_error", "Its server did not answer JSON.", 0, detail) from None
        return completion

    def _detail(self, text: str) -> str:
        return shorten(mask_secrets(text[:10_000], self._key, self._url.query_string), 500)

    async def close(self) -> None:
        await self._session.close()
