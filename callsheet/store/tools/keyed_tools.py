"""Which tools have `once_per` keys, and what tools have been called, so that no key is lost."""

import logging
from collections.abc import Collection, Iterable

from callsheet.base.errors import Conflict
from callsheet.base.values import dumps, loads
from callsheet.contracts.renames import Renames
from callsheet.contracts.tools import ToolSpec
from callsheet.roles.definition import Definition
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Connection, paired

# An entry is "tool argument...". Its value is one of these, or ">" and the tool's later name.
_UNUSED, _USED, _REMOVED = "", "used", "removed"
_UNDECLARED = (
    "The tool '%s' has the arguments of '%s', which is gone, so each counts as having made the "
    "other's writes. Give it renamed_from, with that name or empty, to say whether that is so."
)
_log = logging.getLogger(__name__)


def _entry(spec: ToolSpec) -> str:
    return " ".join([spec.name, *sorted(spec.once_per)])


class KeyedTools:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._redis, self._keys, self._name = connection, keys, keys.tagged("keyed-tools")
        self._noted: set[str] = set()
        self._facts, self._renames = keys.tagged("renames"), Renames()
        self._read_for: set[str] = set()

    async def renames(self, *versions: str) -> Renames:
        """With all that was known when these `versions` of crews or tools were registered."""
        if not versions or not self._read_for.issuperset(versions):
            stored = await self._redis.command("SMEMBERS", self._facts)
            facts = (tuple(loads(each.decode())) for each in stored)
            self._renames = Renames([*self._renames.facts, *facts])
            self._read_for.update(versions)
        return self._renames

    async def note_use(self, specs: Iterable[ToolSpec]) -> None:
        for entry in {_entry(each) for each in specs if each.once_per} - self._noted:
            await self._redis.command("HSET", self._name, entry, _USED)
            self._noted.add(entry)

    async def register(self, specs: Collection[ToolSpec], names: Collection[str]) -> None:
        """Raises Conflict if one of `specs` seems to be an earlier tool, and does not say so.

        `names` are all of the project's tools, also those of crews that are not being started.
        """
        if all(each.effect == "read" and not each.renamed_from for each in specs):
            return
        keyed = {_entry(each): each for each in specs if each.once_per}
        names, before = {*names, *(each.name for each in specs)}, await self.renames()
        listed = paired(await self._redis.command("HGETALL", self._name)) if keyed else {}
        stored = {k.decode(): v.decode() for k, v in listed.items()}
        if keyed and not stored:
            stored = await self._of_format_1()
        renames = before.with_version(specs, names, (each.split(" ") for each in stored))
        changes = {
            entry: stored.get(entry, _UNUSED)
            for entry in {*keyed, *stored} - {k.decode() for k in listed}
        }
        changes |= _states(keyed, stored, names, renames)
        if new := renames.facts - before.facts:
            await self._redis.command("SADD", self._facts, *(dumps(list(each)) for each in new))
        self._renames = renames
        for pair in renames.undeclared(before, names):
            _log.warning(_UNDECLARED, *pair)
        for entry, state in changes.items():  # A use that was noted meanwhile must stay.
            await self._redis.command("HSET" if state else "HSETNX", self._name, entry, state)

    async def _of_format_1(self) -> dict[str, str]:
        """It kept no such list, but it kept every crew's definition."""
        if not await anext(self._redis.scan(self._keys.tagged("once", "*")), None):
            return {}
        found: dict[str, str] = {}
        async for key in self._redis.scan(self._keys.tagged("crew", "*")):
            tools = Definition.from_text((await self._redis.command("GET", key)).decode()).tools
            found |= {_entry(each): _USED for each in tools.values() if each.once_per}
        return found


def _states(
    keyed: dict[str, ToolSpec], stored: dict[str, str], names: Collection[str], renames: Renames
) -> dict[str, str]:
    """What becomes of the stored entries. Raises Conflict if a tool would miss one's keys."""
    changes, known = {}, {entry.split(" ")[0] for entry in stored}
    for entry, state in stored.items():
        name, *arguments = entry.split(" ")
        if entry in keyed or state == _UNUSED:
            continue
        if heir := next((s for s in keyed.values() if _inherits(s, name, arguments)), None):
            changes[entry] = f">{heir.name}"
            continue
        marked = {" ".join(each.identity) for each in renames.namings(name, arguments)}
        for own, spec in keyed.items():
            if spec.renamed_from == [] or own in marked:  # Its successors have kept its keys.
                continue
            alike = state == _USED or sorted(spec.once_per) == arguments
            claimed = name in (spec.name, *(spec.renamed_from or ()))
            declared = not known.isdisjoint(spec.renamed_from or ()) or any(
                " ".join(each.identity) in marked
                for each in renames.namings(spec.name, spec.once_per)
            )
            likely = name not in names and alike and not declared
            if state == f">{spec.name}" or (own not in stored and (claimed or likely)):
                raise Conflict(_advice(spec, name, arguments))
        if name not in names and state == _USED:
            changes[entry] = _REMOVED
    return changes


def _inherits(spec: ToolSpec, name: str, arguments: list[str]) -> bool:
    renamed = sorted(spec.aliases.get(each, each) for each in arguments)
    return name in (spec.name, *(spec.renamed_from or ())) and renamed == sorted(spec.once_per)


def _advice(spec: ToolSpec, name: str, arguments: list[str]) -> str:
    settings = [f'renamed_from=["{name}"]'] if name != spec.name else []
    old = [each for each in arguments if each not in spec.once_per]
    new = [each for each in spec.once_per if each not in arguments]
    if len(old) != len(new):
        settings = []
    elif old:
        settings.append(f"aliases={dict(zip(old, new, strict=True))}".replace("'", '"'))
    keep = f"If it is the same tool, give it: {', '.join(settings)}. " if settings else ""
    return (
        f"'{name}' has stored once_per keys for {', '.join(arguments)}, which '{spec.name}' would "
        f"not see, so it could repeat those writes. {keep}To start it with no keys, give it: "
        "renamed_from=[]"
    )
