"""A project's tools, each as its kind."""

from typing import TYPE_CHECKING

from callsheet.contracts.tools import Adapter, ToolSpec
from callsheet.roles.definition import Blueprint, Code
from callsheet.roles.remote import Endpoint, McpTool
from callsheet.tools.base import Tool
from callsheet.tools.function import AdaptedTool, FunctionTool
from callsheet.tools.http import HttpTool
from callsheet.tools.threads import ToolLoops

if TYPE_CHECKING:
    from callsheet.tools.mcp import Server


class Toolbox:
    def __init__(self, blueprint: Blueprint) -> None:
        self._loops = ToolLoops()
        self._servers: dict[str, Server] = {}
        specs = {
            name: spec for crew in blueprint.crews.values() for name, spec in crew.tools.items()
        }
        self.tools = {
            name: self._make(spec, blueprint.functions[name]) for name, spec in specs.items()
        }

    def _make(self, spec: ToolSpec, code: Code) -> Tool:
        if isinstance(code, Endpoint):
            return HttpTool(spec, code)
        if isinstance(code, Adapter):
            return AdaptedTool(spec, code, self._loops)
        if isinstance(code, McpTool):
            from callsheet.tools.mcp import ServedTool, Server

            return ServedTool(spec, code.name, self._servers.setdefault(code.toolset, Server(code)))
        return FunctionTool(spec, code, self._loops)

    async def close(self) -> None:
        for tool in self.tools.values():
            await tool.close()
        self._loops.close()
