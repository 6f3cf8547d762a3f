"""The messages of the route `/mcp`, in each of the protocol's revisions."""

from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel
from starlette.responses import JSONResponse

from callsheet.base.errors import CallsheetError, Overloaded
from callsheet.base.values import JsonObject
from callsheet.remote import mcp_protocol as protocol

EARLIER = protocol.WITH_HANDSHAKE[:3]  # The fourth has no streamable HTTP.
SERVER = {"name": "callsheet", "version": version("callsheet")}


class Message(BaseModel):
    jsonrpc: Literal["2.0"]
    id: str | int | None = None
    method: str | None = None
    params: JsonObject | None = None

    @property
    def meta(self) -> JsonObject:
        meta = (self.params or {}).get("_meta")
        return meta if isinstance(meta, dict) else {}

    def is_current(self, version_header: str | None) -> bool:
        """Whether it is of the revision that has no handshake, or of a later one."""
        stated = self.meta.get(protocol.VERSION, version_header)
        return stated not in (None, *EARLIER) and self.method != "initialize"

    def reply(self, result: JsonObject, current: bool) -> JSONResponse:
        if current:
            result = result | {"resultType": "complete", "_meta": {protocol.SERVER: SERVER}}
        return JSONResponse({"jsonrpc": "2.0", "id": self.id, "result": result})

    def error(self, code: int, text: str, status: int = 200, **more: JsonObject) -> JSONResponse:
        error = {"code": code, "message": text, **more}
        return JSONResponse({"jsonrpc": "2.0", "id": self.id, "error": error}, status)

    def not_run(self, why: CallsheetError, current: bool) -> JSONResponse:
        """A tool's error. At a 429, MCP's Python client drops its session with its other calls."""
        content = [{"type": "text", "text": f"Nothing was run. {why}"}]
        response = self.reply({"content": content, "isError": True}, current)
        if isinstance(why, Overloaded):
            response.headers["Retry-After"] = str(why.retry_after)
        return response
