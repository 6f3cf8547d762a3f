"""What a project's tools and their arguments have been called, in all of its versions.

A call reserves its key under each earlier name too. So versions that share an ancestor share a key,
and one that is rolled back to needs to know nothing of its successors.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice, product
from typing import NamedTuple

from callsheet.contracts.tools import ToolSpec

Fact = tuple[str, ...]
"""Its kind, a tool's name and the rest. This is a stored format, and facts are only ever added."""

_FROM, _ALIAS = "from", "alias"  # An earlier name; an argument's earlier name and its later one.
_ONCE, _TAKES = "once", "takes"  # The arguments of its key; all those of a write.
_LIKE, _APART = "like", "apart"  # A tool that it may have been; one that it has been beside.
_MOST_LOCKS = 16


class Naming(NamedTuple):
    """A tool's name, and what it called each of some arguments, by their present names."""

    tool: str
    arguments: dict[str, str]

    @property
    def identity(self) -> tuple[str, ...]:
        return self.tool, *sorted(self.arguments.values())


def _reached(start: str, step: Callable[[str], Iterable[str]]) -> list[str]:
    """The nearest first, from `start` itself on."""
    found = [start]
    for each in found:
        found += sorted(set(step(each)).difference(found))
    return found


def _parameters(spec: ToolSpec) -> list[str]:
    return sorted(spec.parameters.get("properties", ()))


class Renames:
    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        self.facts = frozenset(facts)
        self._by_kind: dict[str, dict[str, list[Fact]]] = defaultdict(lambda: defaultdict(list))
        for kind, tool, *rest in sorted(self.facts):
            self._by_kind[kind][tool].append(tuple(rest))

    def _of(self, kind: str, tool: str) -> list[Fact]:
        return self._by_kind[kind].get(tool, [])

    def _lineage(self, tool: str, afresh: bool = False) -> list[str]:
        """Its name and then its earlier ones, unless it starts `afresh`."""
        return [tool] if afresh else _reached(tool, lambda x: (f[0] for f in self._of(_FROM, x)))

    def _aliases(self, tools: Iterable[str]) -> list[Fact]:
        return [pair for tool in tools for pair in self._of(_ALIAS, tool)]

    def _earlier(self, tools: list[str], argument: str) -> list[str]:
        return _reached(argument, lambda x: (old for old, new in self._aliases(tools) if new == x))

    def _keyed(self, tools: list[str], arguments: Collection[str]) -> Iterator[Naming]:
        """Each `once_per` key of these tools that is made of `arguments`, under whatever names."""
        earlier = {each: self._earlier(tools, each) for each in arguments}
        for tool in tools:
            for theirs in self._of(_ONCE, tool):
                named = {
                    k: next((x for x in names if x in theirs), "") for k, names in earlier.items()
                }
                if sorted(named.values()) == list(theirs):
                    yield Naming(tool, named)

    def namings(self, tool: str, arguments: Collection[str], afresh: bool = False) -> list[Naming]:
        """Those of a `once_per` key, in the one order in which every version reserves them."""

        def age(naming: Naming) -> tuple[int, tuple[str, ...]]:
            before = self._keyed(self._lineage(naming.tool), naming.arguments.values())
            return len(list(before)), naming.identity

        return sorted(self._keyed(self._lineage(tool, afresh), arguments), key=age)

    def guessed(self, spec: ToolSpec) -> list[Naming]:
        """Keys that count for it, and that it must not reserve: they may be another tool's."""
        return [] if spec.renamed_from == [] else list(self._keyed(self._like(spec), spec.once_per))

    def _like(self, spec: ToolSpec) -> list[str]:
        return [
            other[0]
            for tool in self._lineage(spec.name)
            for other in self._of(_LIKE, tool)
            if other not in self._of(_APART, tool) + self._of(_APART, spec.name)
        ]

    def locks(self, spec: ToolSpec) -> list[dict[str, str]]:
        """A lock is known by its arguments' names alone."""
        tools = self._lineage(spec.name)
        every = product(*(self._earlier(tools, each) for each in spec.lock_on))
        return [dict(zip(spec.lock_on, each, strict=True)) for each in islice(every, _MOST_LOCKS)]

    def family(self, tool: str) -> list[str]:
        """All the names that it is declared to have had, earlier or later."""
        later = self._by_kind[_FROM]
        return _reached(
            tool, lambda x: [*self._lineage(x), *(n for n in later if (x,) in later[n])]
        )

    def as_one_of(
        self, tools: Mapping[str, ToolSpec], tool: str, arguments: Collection[str]
    ) -> Naming | None:
        """Which of `tools` another version's call was, with the new name for each argument."""
        family = self.family(tool)
        heirs = [tools[each] for each in family if each in tools]
        pairs = self._aliases(family)
        pairs += [each[::-1] for each in pairs]
        for spec in heirs or (each for each in tools.values() if tool in self._like(each)):
            own, named = _parameters(spec), {}
            for each in arguments:
                names = _reached(each, lambda x: (b for a, b in pairs if a == x))
                named[each] = next((name for name in names if name in own), each)
            if heirs or (spec.renamed_from != [] and set(arguments) <= set(own)):
                return Naming(spec.name, named)
        return None

    def with_version(
        self, specs: Collection[ToolSpec], names: Collection[str], keyed: Iterable[list[str]]
    ) -> "Renames":
        """`names` are all of its tools, and `keyed` the stored ones, each with its arguments."""
        facts = {*self.facts, *((_ONCE, *each) for each in keyed)}
        before = Renames(facts)
        for spec in specs:
            facts.update(before._learnt(spec, names))
        beside = [x for x in self.facts if x[0] == _LIKE and x[1] in names and x[2] in names]
        return Renames([*facts, *((_APART, *each[1:]) for each in beside)])

    def _learnt(self, spec: ToolSpec, names: Collection[str]) -> Iterator[Fact]:
        """What a tool declares, and what can be guessed: a key with one argument replaced has had
        it renamed, and a new write with the shape of one that has gone may be that one."""
        name, key, own = spec.name, tuple(sorted(spec.once_per)), tuple(_parameters(spec))
        yield from ((_FROM, name, old) for old in spec.renamed_from or ())
        yield from ((_ALIAS, name, *pair) for pair in spec.aliases.items())
        if key:
            unknown = (old for old in spec.renamed_from or () if not self._of(_ONCE, old))
            yield from ((_ONCE, each, *key) for each in (name, *unknown))
        is_new = key not in self._of(_ONCE, name)
        for theirs in self._of(_ONCE, name) if spec.renamed_from != [] else ():
            gone, new = set(theirs) - set(own), set(key) - set(theirs)
            if len(gone) == len(new) == 1 and len(key) == len(theirs) and is_new:
                yield _ALIAS, name, *gone, *new
        if spec.effect == "read":
            return
        yield _TAKES, name, *own
        if spec.renamed_from is None and not self._of(_TAKES, name):
            for kind, shape in ((_ONCE, key), (_TAKES, own)):
                for other, shapes in self._by_kind[kind].items():
                    if shape and shape in shapes and other not in names:
                        yield from ((_LIKE, name, other), (_LIKE, other, name))

    def undeclared(self, before: "Renames", names: Collection[str]) -> list[Fact]:
        """Each new tool that looks like one that has gone, with that one."""
        return sorted(x[1:] for x in self.facts - before.facts if x[0] == _LIKE and x[1] in names)
