"""Which tools have `once_per` keys, so that a rename cannot leave those keys behind unnoticed."""

from collections.abc import AsyncIterator, Container, Iterable

from callsheet.base.errors import Conflict
from callsheet.contracts.tools import ToolSpec
from callsheet.roles.definition import Definition
from callsheet.store.connection import Connection, paired
from callsheet.store.keys import Keys

# An entry is "tool argument...". Its value is one of these, or ">" and the tool's later name.
_UNUSED, _USED, _REMOVED = "", "used", "removed"


def _entry(spec: ToolSpec) -> str:
    return " ".join([spec.name, *sorted(spec.once_per)])


class KeyedTools:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys, self._name = connection, keys, keys.tagged("keyed-tools")
        self._noted: set[str] = set()

    async def note_use(self, specs: Iterable[ToolSpec]) -> None:
        for entry in {_entry(each) for each in specs if each.once_per} - self._noted:
            await self._redis.command("HSET", self._name, entry, _USED)
            self._noted.add(entry)

    async def register(self, specs: Iterable[ToolSpec], names: Container[str]) -> None:
        """Raises Conflict if one of `specs` seems to be an earlier tool, and does not say so.

        `names` are all of the project's tools, also those of crews that are not being started.
        """
        if not (keyed := {_entry(each): each for each in specs if each.once_per}):
            return
        listed = paired(await self._redis.command("HGETALL", self._name))
        stored = {k.decode(): v.decode() for k, v in listed.items()} or await self._of_format_1()
        changes = {
            entry: stored.get(entry, _UNUSED)
            for entry in {*keyed, *stored} - {k.decode() for k in listed}
        }
        for entry, state in stored.items():
            name, *arguments = entry.split(" ")
            if entry in keyed or state == _UNUSED:
                continue
            if heir := next((s for s in keyed.values() if _inherits(s, name, arguments)), None):
                changes[entry] = f">{heir.name}"
                continue
            for own, spec in keyed.items():
                is_new = own not in stored
                alike = state == _USED or sorted(spec.once_per) == arguments
                claimed = name in (spec.name, *(spec.renamed_from or ()))
                likely = name not in names and alike and spec.renamed_from is None
                if spec.renamed_from != [] and (
                    state == f">{spec.name}" or (is_new and (claimed or likely))
                ):
                    raise Conflict(_advice(spec, name, arguments))
            if name not in names and state == _USED:
                changes[entry] = _REMOVED
        for entry, state in changes.items():  # A use that was noted meanwhile must stay.
            await self._redis.command("HSET" if state else "HSETNX", self._name, entry, state)

    async def _of_format_1(self) -> dict[str, str]:
        """It kept no such list, but it kept every crew's definition."""
        if not await anext(self._scan("once"), None):
            return {}
        found: dict[str, str] = {}
        async for key in self._scan("crew"):
            tools = Definition.from_text((await self._redis.command("GET", key)).decode()).tools
            found |= {_entry(each): _USED for each in tools.values() if each.once_per}
        return found

    async def _scan(self, kind: str) -> AsyncIterator[bytes]:
        cursor, pattern = b"0", self._keys.tagged(kind, "*")
        while True:
            cursor, found = await self._redis.command(
                "SCAN", cursor, "MATCH", pattern, "COUNT", 5000
            )
            for key in found:
                yield key
            if cursor == b"0":
                return


def _inherits(spec: ToolSpec, name: str, arguments: list[str]) -> bool:
    renamed = sorted(spec.aliases.get(each, each) for each in arguments)
    return name in (spec.name, *(spec.renamed_from or ())) and renamed == sorted(spec.once_per)


def _advice(spec: ToolSpec, name: str, arguments: list[str]) -> str:
    lines = [f'renamed_from=["{name}"]'] * (name != spec.name)
    old = [each for each in arguments if each not in spec.once_per]
    new = [each for each in spec.once_per if each not in arguments]
    if old and len(old) == len(new):
        lines.append(f"aliases={dict(zip(old, new, strict=True))}".replace("'", '"'))
    keep = f"If it is the same tool, give it: {', '.join(lines)}. " * bool(
        lines and len(old) == len(new)
    )
    return (
        f"'{name}' has stored once_per keys for {', '.join(arguments)}, which '{spec.name}' would "
        f"not see, so it could repeat those writes. {keep}To start it with no keys, give it: "
        "renamed_from=[]"
    )
