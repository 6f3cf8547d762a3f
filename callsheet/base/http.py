"""HTTP requests, with httpx over aiohttp's connection pool."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

_HEADERS = {"User-Agent": "callsheet", "Accept": "*/*", "Accept-Encoding": "gzip, deflate"}
_IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")


class NotSent(httpx.TransportError):
    """No connection was made. After any other `httpx.HTTPError` the server may have acted."""


class _Dropped(httpx.ReadError):
    """The connection closed before an answer, as a kept one does when it has gone stale."""


class HttpClient:
    """Sends straight to the transport, so it keeps no cookies and follows no redirects.

    `httpx.AsyncClient` would also log each URL, which can hold a secret or personal data.
    """

    def __init__(
        self,
        timeout: httpx.Timeout,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        at_most_once: bool = False,
    ) -> None:
        self._timeout, self._at_most_once = timeout.as_dict(), at_most_once
        self._headers = httpx.Headers(_HEADERS, encoding="utf-8")
        self._headers.update(httpx.Headers(headers, encoding="utf-8"))
        self._spellings: dict[str, str] = {}
        session = aiohttp.ClientSession(
            # A write sent over a kept connection that has died would be in doubt for nothing.
            connector=aiohttp.TCPConnector(limit=0, force_close=at_most_once),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[self._respell_headers, _classify_failure],
            proxy=proxy,
        )
        # The session trusts the system's certificates. An empty context saves loading certifi's.
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport = AiohttpTransport(client=session, verify=unused)

    async def send(
        self,
        method: str,
        url: httpx.URL | str,
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> httpx.Response:
        """The response, with its body unread. `options` are those of `httpx.Request`."""
        merged = httpx.Headers(self._headers, encoding="utf-8")
        merged.update(headers)
        request = httpx.Request(
            method, url, headers=merged, extensions={"timeout": self._timeout}, **options
        )
        self._spellings |= {k.decode().lower(): k.decode() for k, _ in request.headers.raw}
        try:
            return await self._transport.handle_async_request(request)
        except _Dropped:
            if self._at_most_once or method not in _IDEMPOTENT:
                raise
            with contextlib.suppress(NotSent):  # The first one was sent all the same.
                return await self._transport.handle_async_request(request)
            raise

    @contextlib.asynccontextmanager
    async def stream(
        self, method: str, url: httpx.URL | str, **options: Any
    ) -> AsyncIterator[httpx.Response]:
        async with contextlib.aclosing(await self.send(method, url, **options)) as response:
            yield response

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _respell_headers(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """The transport puts their names in lower case, which some servers do not accept."""
        for name in list(request.headers):
            request.headers[self._spellings.get(name, name)] = request.headers.pop(name)
        return await handler(request)


async def _classify_failure(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Left its own errors, aiohttp would send a PUT or a GET again, and the transport would
    report a connection lost after sending as a `ConnectError`."""
    try:
        return await handler(request)
    except (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
        aiohttp.ClientHttpProxyError,
    ) as error:
        refused = isinstance(error, aiohttp.ClientHttpProxyError)  # Its text has the proxy's URL.
        raise NotSent("The proxy refused to connect" if refused else str(error)) from None
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Dropped(str(error)) from None
    except (aiohttp.ClientError, OSError) as error:
        raise httpx.ReadError(str(error) or type(error).__name__) from None


def chunks_of(response: httpx.Response) -> AsyncIterator[bytes]:
    """The body. httpx inflates each chunk whole, which only one gzip or deflate keeps bounded."""
    given = response.headers.get_list("Content-Encoding", split_commas=True)
    codings = [each.lower() for each in given if each.lower() != "identity"]
    if codings[1:] or codings in (["br"], ["zstd"]):
        raise httpx.DecodingError(f"It is encoded as {', '.join(given)}, which was not asked for")
    return response.aiter_bytes()
