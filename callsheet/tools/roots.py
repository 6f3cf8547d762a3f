"""Path arguments, which have to lead to somewhere inside their root."""

from pathlib import Path
from urllib.parse import unquote

from callsheet.base.values import Json, shorten
from callsheet.tools.base import BadArguments


class OutsideRoot(BadArguments):
    code = "outside_root"


def inside(root: Path, value: Json) -> Json:
    """The real, absolute path. It must stay inside however the tool may go on to read it."""
    if isinstance(value, list):
        return [inside(root, each) for each in value]
    if value is None:
        return None
    readings = [str(value)]
    while (decoded := unquote(readings[-1])) != readings[-1] and len(readings) < 5:
        readings.append(decoded)
    try:
        real = root.resolve()
        paths = [(real / each).resolve() for each in (*readings, readings[-1].replace("\\", "/"))]
    except (OSError, ValueError, RuntimeError):
        raise BadArguments(f"{shorten(str(value), 100)!r} is not a path") from None
    if decoded != readings[-1] or not all(each.is_relative_to(real) for each in paths):
        raise OutsideRoot(f"{shorten(str(value), 100)!r} is outside the tool's folder")
    return str(paths[0])
