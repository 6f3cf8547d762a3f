"""Where a tool is, when it is not a function. A crew's stored definition holds none of this."""

import contextlib
import os
import re
import time
import urllib.request
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal
from urllib.parse import urlsplit

from callsheet.contracts.tools import Effect
from callsheet.roles.settings import Toolset

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
URL_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
EFFECTS: dict[str, Effect] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), "read"),
    **dict.fromkeys(("PUT", "DELETE"), "idempotent"),
    **dict.fromkeys(("POST", "PATCH"), "write"),
}
Place = Literal["url", "query", "commas", "field", "body"]
"""Where an argument goes: a placeholder, the query, or the body as a field or as all of it."""


@dataclass(frozen=True)
class Endpoint:
    method: str
    url: str
    places: dict[str, Place]
    headers: dict[str, str]
    form: bool = False

    def __post_init__(self) -> None:
        if "{" in urlsplit(self.url).netloc:
            raise ValueError("a placeholder in its host would let a model choose the server")
        for name in URL_PLACEHOLDER.findall(self.url):
            if self.places.get(name) != "url":
                raise ValueError(f"its URL has {{{name}}}, which is no argument")


@dataclass(frozen=True)
class McpTool:
    toolset: str
    server: Toolset
    folder: str | None
    name: str


def variables(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in _VARIABLE.findall(text)]


def expanded(texts: Mapping[str, str]) -> dict[str, str]:
    """With each `${NAME}` taken from the environment. Raises LookupError if one is not set."""
    if unset := [name for name in variables(texts.values()) if not os.environ.get(name)]:
        raise LookupError(f"{unset[0]} is not set")
    return {k: _VARIABLE.sub(lambda m: os.environ[m[1]].strip(), v) for k, v in texts.items()}


def proxy_for(url: str) -> str | None:
    """The environment's proxy for it. Clients look it up once, not for every request."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    direct = host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(host)
    return None if direct else urllib.request.getproxies().get(parts.scheme)


async def read_up_to(limit: int, chunks: AsyncIterable[bytes]) -> bytes | None:
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limit:
            return None
    return bytes(data)


def retry_after(header: str) -> float:
    seconds = 0.0
    with contextlib.suppress(ValueError):
        numeric = header.replace(".", "", 1).isdecimal()
        seconds = (
            float(header) if numeric else parsedate_to_datetime(header).timestamp() - time.time()
        )
    return min(max(seconds, 0), 86_400)
