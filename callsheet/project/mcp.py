"""Connecting to an MCP server, and reading its tools. This needs the extra `mcp`."""

import asyncio
import contextlib
import sys
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TYPE_CHECKING, TextIO, cast

from callsheet.base.errors import last_line
from callsheet.base.schemas import adopted, as_parameters
from callsheet.base.values import JsonObject, shorten
from callsheet.contracts.tools import Effect
from callsheet.roles.remote import expanded, proxy_for
from callsheet.roles.settings import Toolset

if TYPE_CHECKING:
    from mcp import ClientSession

CONNECT_SECONDS = 60
MAX_TOOLS = 2000


@contextlib.asynccontextmanager
async def connected(
    server: Toolset, folder: str | None, log: IO[str] | None
) -> AsyncIterator["ClientSession"]:
    """A server that is started here gets a bare environment and its own `env`, none of ours."""
    import httpx
    from mcp import ClientSession, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async with contextlib.AsyncExitStack() as stack:
        if server.command:
            program, *arguments = server.command
            started = StdioServerParameters(
                command=sys.executable if program == "python" else program,
                args=arguments,
                env=expanded(server.env),
                cwd=folder,
            )
            read, write = await stack.enter_async_context(stdio_client(started, cast(TextIO, log)))
        else:
            url, timeout = server.mcp or "", httpx.Timeout(None, connect=10)
            http = httpx.AsyncClient(
                headers=expanded(server.headers),
                timeout=timeout,
                trust_env=proxy_for(url) is not None,
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(url, http_client=http)
            read, write, _ = await stack.enter_async_context(transport)
        session = await stack.enter_async_context(ClientSession(read, write))
        async with asyncio.timeout(CONNECT_SECONDS):
            await session.initialize()
        yield session


def cause_of(error: BaseException) -> BaseException:
    return cause_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def listing(server: Toolset, folder: str | None) -> list[JsonObject]:
    """Raises ValueError with the cause."""

    async def ask(log: IO[str]) -> list[JsonObject]:
        from mcp.types import PaginatedRequestParams

        found: list[JsonObject] = []
        async with connected(server, folder, log) as session, asyncio.timeout(CONNECT_SECONDS):
            cursor = None
            while len(found) <= MAX_TOOLS:
                page = await session.list_tools(params=PaginatedRequestParams(cursor=cursor))
                found += [each.model_dump(mode="json", exclude_none=True) for each in page.tools]
                if not (cursor := page.nextCursor):
                    return found
        raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")

    # In a thread, since the caller may have a loop running.
    with tempfile.TemporaryFile("w+", errors="replace") as log, ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, ask(log)).result()
        except ImportError:
            raise ValueError("MCP needs Callsheet's extra 'mcp', which is not installed") from None
        except Exception as error:  # Its errors come from three libraries.
            log.seek(0)
            said = log.read()[-2000:].strip()
            raise ValueError(last_line(said or cause_of(error))) from None


def describe(listed: JsonObject, server: Toolset) -> JsonObject:
    hints = listed.get("annotations", {}) if server.trust_annotations else {}
    repeats: Effect = "idempotent" if hints.get("idempotentHint") else "write"
    return {
        "description": shorten(listed.get("description", ""), 2000),
        "effect": "read" if hints.get("readOnlyHint") else repeats,
        "parameters": as_parameters(listed["inputSchema"]),
        "sends_defaults": False,
        "returns": adopted(listed.get("outputSchema", {})),
    }
