"""An MCP server with a small table of moons. Any other MCP server can take its place."""

from mcp.server.fastmcp import FastMCP
from pydantic import BaseModel

server = FastMCP("almanac", log_level="WARNING")


class Moon(BaseModel):
    planet: str
    discoverer: str
    year: int


MOONS = {
    "europa": Moon(planet="Jupiter", discoverer="Galileo Galilei", year=1610),
    "titan": Moon(planet="Saturn", discoverer="Christiaan Huygens", year=1655),
    "titania": Moon(planet="Uranus", discoverer="William Herschel", year=1787),
    "triton": Moon(planet="Neptune", discoverer="William Lassell", year=1846),
    "phobos": Moon(planet="Mars", discoverer="Asaph Hall", year=1877),
}


@server.tool(annotations={"readOnlyHint": True})
def look_up(moon: str) -> Moon:
    """Look a moon up in the almanac."""
    if moon.lower() not in MOONS:
        raise LookupError(f"The almanac has no entry for {moon}.")
    return MOONS[moon.lower()]


server.run()
