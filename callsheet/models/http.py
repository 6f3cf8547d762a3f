"""A model behind any OpenAI-compatible URL."""

import os

import aiohttp
from pydantic_core import from_json
from yarl import URL

from callsheet.base.secrecy import mask_secrets
from callsheet.base.values import JsonObject, shorten
from callsheet.models.client import ModelError, status_error
from callsheet.models.wire import encode
from callsheet.roles.remote import proxy_for, read_up_to, retry_after
from callsheet.roles.settings import ModelSpec

MAX_RESPONSE_BYTES = 16_000_000


class HttpModel:
    def __init__(self, model: ModelSpec) -> None:
        base = URL(model.url or "")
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

    async def ready(self) -> bool:
        return True

    async def complete(self, body: JsonObject, run_id: str, traceparent: str = "") -> JsonObject:
        try:
            headers = {"traceparent": traceparent} if traceparent else {}
            post = self._session.post(
                self._url, data=encode(body), headers=headers, allow_redirects=False
            )
            async with post as response:
                data = await read_up_to(MAX_RESPONSE_BYTES, response.content.iter_any())
        except aiohttp.ClientError as error:
            detail = self._detail(f"{type(error).__name__}: {error}")
            raise ModelError("model_error", "Its server cannot be reached.", 0, detail) from None
        if data is None:
            raise ModelError("model_error", "Its server's response is too large.")
        if response.status != 200:
            pause = retry_after(response.headers.get("Retry-After", ""))
            raise status_error(response.status, pause, self._detail(data.decode(errors="replace")))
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
