"""Requests to a Callsheet service: their key, retries and errors."""

import asyncio
import contextlib
import math
import os
import random
import time
from typing import Any, Self

import httpx
from pydantic_core import from_json

from callsheet.base import errors
from callsheet.base.http import HttpClient
from callsheet.base.net import proxy_for, retry_after
from callsheet.base.values import Json

POLL_SECONDS = 30
_KINDS = (
    errors.InvalidInput,
    errors.PermissionDenied,
    errors.NotFound,
    errors.Conflict,
    errors.CrewFrozen,
    errors.Overloaded,
)


class ServiceConnection:
    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        patience: float = 60,
        *,
        tenant: str | None = None,
    ) -> None:
        key = (api_key or os.environ.get("CALLSHEET_API_KEY", "")).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise errors.PermissionDenied("Give an API key, or set CALLSHEET_API_KEY.")
        if not url.startswith(("http://", "https://")):
            raise errors.InvalidInput("The service's URL must start with http:// or https://.")
        try:
            self._url = str(httpx.URL(url)).rstrip("/").removesuffix("/v1")
        except httpx.InvalidURL as error:
            raise errors.InvalidInput(f"The service's URL is not valid: {error}") from None
        self._key, self._patience, self._tenant = key, patience, tenant
        self._http: HttpClient | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()
            self._http = None

    async def _for_tenant(self, params: dict[str, Any]) -> dict[str, Any]:
        """Release 0.1.0 would pass over the tenant, and act on another one's user."""
        if self._tenant is None:
            return params
        try:
            await self._json("GET", "/me")
        except errors.NotFound:
            raise errors.InvalidInput(
                "This service takes no tenant. Use that tenant's key."
            ) from None
        return params | {"tenant": self._tenant}

    async def _open(
        self, method: str, path: str, repeatable: bool = True, stream: bool = False, **options: Any
    ) -> httpx.Response:
        self._http = self._http or HttpClient(
            httpx.Timeout(3 * POLL_SECONDS, connect=10),
            {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
            proxy_for(self._url),
        )
        failing_since = None
        while True:
            pause = 0.2
            try:
                response = await self._http.send(method, f"{self._url}/v1{path}", **options)
                if not (stream and response.is_success):
                    async with contextlib.aclosing(response):
                        await response.aread()
                if response.is_success:
                    return response
                error = _error(response.status_code, response.content)
                pause = max(1, retry_after(response.headers.get("Retry-After", "")))
                if isinstance(error, errors.Overloaded):
                    error.retry_after = math.ceil(pause)
            except httpx.InvalidURL as invalid:
                raise errors.InvalidInput(f"The request cannot be sent: {invalid}") from None
            except httpx.HTTPError as lost:
                error = errors.Unavailable(f"{self._url} does not answer: {errors.last_line(lost)}")
            failing_since = failing_since or time.monotonic()
            passing = repeatable and isinstance(error, errors.Overloaded | errors.Unavailable)
            if not passing or time.monotonic() + pause - failing_since > self._patience:
                raise error
            await asyncio.sleep(pause + random.uniform(0, min(1, pause)))

    async def _json(self, method: str, path: str, **options: Any) -> Json:
        body = (await self._open(method, path, **options)).content
        try:
            return from_json(body or b"null")
        except ValueError:
            raise errors.Unavailable(f"{self._url} is not a Callsheet service.") from None


def _error(status: int, body: bytes) -> errors.CallsheetError:
    other = errors.Unavailable if status >= 500 else errors.CallsheetError
    other = errors.Overloaded if status == 429 else other  # A proxy's has another body.
    try:
        told = from_json(body)["error"]
        return {kind.code: kind for kind in _KINDS}.get(told["code"], other)(
            told["message"], told["field"]
        )
    except (ValueError, LookupError, TypeError):
        return other(f"The service answered HTTP {status}.")
