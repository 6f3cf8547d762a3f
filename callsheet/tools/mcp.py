"""Calling the tools of an MCP server, over one connection that is made again when it breaks."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable
from functools import partial
from typing import TypeVar

from mcp import ClientSession, McpError, types

from callsheet.base.errors import RemoteError, last_line
from callsheet.base.values import Json, JsonObject, loads
from callsheet.contracts.tools import Partial, ToolContext, ToolSpec
from callsheet.project.mcp import cause_of, connected
from callsheet.roles.remote import McpTool
from callsheet.tools.base import Tool, Work
from callsheet.tools.function import as_json

T = TypeVar("T")
_PING_SECONDS = 5
_NOT_TAKEN = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class _Connection:
    """One connection. Its task owns it, since the client must be entered and left in one."""

    def __init__(self, where: McpTool) -> None:
        self.session: asyncio.Future[ClientSession] = asyncio.get_running_loop().create_future()
        self.closed = asyncio.Event()
        self.task = asyncio.create_task(self._hold(where))
        self.cause = "The connection was closed."

    async def _hold(self, where: McpTool) -> None:
        try:
            async with connected(where.server, where.folder, sys.__stderr__) as session:
                self.session.set_result(session)
                await self.closed.wait()
        except Exception as error:
            self.cause = last_line(cause_of(error))
        finally:
            self.closed.set()

    async def unless_lost(self, work: Awaitable[T]) -> T:
        """A broken transport leaves its requests waiting for ever."""
        waiting = asyncio.ensure_future(work)
        try:
            await asyncio.wait([waiting, self.task], return_when=asyncio.FIRST_COMPLETED)
            if not waiting.done():
                raise ConnectionError(self.cause)
            return waiting.result()
        finally:
            waiting.cancel()


class Server:
    def __init__(self, where: McpTool) -> None:
        self._where = where
        self._connections: list[_Connection] = []

    async def call(self, name: str, args: JsonObject, writes: bool) -> types.CallToolResult:
        self._connections = [
            connection for connection in self._connections if not connection.task.done()
        ]
        if not self._connections or self._connections[-1].closed.is_set():
            self._connections.append(_Connection(self._where))
        connection, sent = self._connections[-1], False
        try:
            session = await connection.unless_lost(asyncio.shield(connection.session))
            if writes:  # So that a server that died earlier does not leave this one in doubt.
                await asyncio.wait_for(connection.unless_lost(session.send_ping()), _PING_SECONDS)
            sent = True
            return await connection.unless_lost(session.call_tool(name, args))
        except Exception as error:
            code = error.error.code if isinstance(error, McpError) else None
            if sent and code in _NOT_TAKEN:
                raise RemoteError("invalid_arguments", str(error)) from None
            if sent and isinstance(error, RuntimeError):  # The client's check of the result.
                raise RemoteError("invalid_result", str(error), unsure=True) from None
            # A server that is merely slow to answer a ping may have other calls under way.
            if not isinstance(error, TimeoutError) and code != types.INTERNAL_ERROR:
                connection.closed.set()
            raise RemoteError("unavailable", last_line(error), unsure=sent) from None

    async def close(self) -> None:
        for connection in self._connections:
            connection.closed.set()
            if not connection.session.done():
                connection.task.cancel()
        await asyncio.gather(
            *(connection.task for connection in self._connections), return_exceptions=True
        )


class ServedTool(Tool):
    def __init__(self, spec: ToolSpec, name: str, server: Server) -> None:
        self.spec, self._name, self._server = spec, name, server

    def prepare(self, args: JsonObject, context: ToolContext) -> Work:
        return partial(self._call, args)

    async def _call(self, args: JsonObject) -> Json:
        answer = await self._server.call(self._name, args, self.spec.effect == "write")
        parts = [getattr(each, "resource", each) for each in answer.content]
        text = "\n".join(part.text for part in parts if hasattr(part, "text"))
        if answer.isError:  # MCP does not say whether a tool that failed has changed anything.
            raise RemoteError("refused", text, [text[:100]], unsure=True)
        result: Json = answer.structuredContent
        if result is None:
            result = text
            with contextlib.suppress(ValueError):
                result = loads(text) if text.startswith(("{", "[")) else text
        if answer.structuredContent is None and not all(hasattr(part, "text") for part in parts):
            return Partial(as_json(result), "Parts that are not text are left out.")
        return as_json(result)

    async def close(self) -> None:
        await self._server.close()
