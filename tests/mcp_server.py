"""An MCP server for tests, on stdio or, given a port, on loopback."""

import os
import sys

from mcp.server.fastmcp import FastMCP

server = FastMCP(port=int(sys.argv[1]) if sys.argv[1:] else 0, log_level="ERROR")


@server.tool(annotations={"readOnlyHint": True})
def whoAmI(crash: bool = False) -> dict[str, str | int | None]:
    """Describe this process."""
    if crash:
        os._exit(1)
    return {"pid": os.getpid(), "given": os.environ.get("GIVEN"), "other": os.environ.get("OTHER")}


@server.tool()
def pay(how: str) -> str:
    """Pay."""
    if how == "crash":
        os._exit(1)
    if how == "raise":
        raise ValueError("No funds at bank.internal")
    return "paid"


server.run("streamable-http" if sys.argv[1:] else "stdio")
