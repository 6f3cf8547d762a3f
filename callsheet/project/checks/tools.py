"""Checking that each of a tool's options can do what it says."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from callsheet.base.errors import suggest
from callsheet.base.schemas import mismatches
from callsheet.base.values import JsonObject
from callsheet.contracts.rules import paths
from callsheet.contracts.subjects import name_words
from callsheet.contracts.tools import Fallback, ToolSpec, unworded
from callsheet.project.documents import Document, Findings, Flaw
from callsheet.project.sources import Sources
from callsheet.project.toolsets import ToolCatalog
from callsheet.roles.definition import Code
from callsheet.roles.remote import Endpoint, McpTool

_LIMITS = ("refundable", "remaining", "balance", "total", "amount")
_GUARDS = ("requires", "scope", "approval_when", "confirm", "fallback", "max_calls")


def check(
    spec: ToolSpec,
    document: Document,
    tools: dict[str, ToolSpec],
    catalog: ToolCatalog,
    sources: Sources,
) -> None:
    flaws = [*_arguments(spec), *_place(spec, catalog.code[spec.name], sources.root or Path())]
    flaws += _matches(spec, tools, catalog.whole)
    if spec.fallback:
        flaws += _fallback(spec, spec.fallback, tools, catalog.whole)
    flaws += _alternatives(spec, tools, catalog.whole)
    for flaw in flaws:
        sources.findings.error(document, *flaw)
    if not spec.description:
        message = f"'{spec.name}' has no description."
        sources.findings.warn(document, (), message, "Give it a docstring: models choose by it.")
    if warning := _unguarded(spec, tools, callable(catalog.code[spec.name])):
        sources.findings.warn(document, (), *warning)
    if spec.isolated and not shutil.which("bwrap"):
        message = f"'{spec.name}' is isolated, so on this machine its calls will be refused."
        sources.findings.warn(document, ("isolated",), message, "Install bubblewrap, on Linux.")


def check_descriptions(
    tools: dict[str, ToolSpec], documents: dict[str, Document], findings: Findings
) -> None:
    """Two are alike if they have the same words, or a long one has just one more."""
    words = {n: frozenset(re.findall(r"\w+", t.description.casefold())) for n, t in tools.items()}
    first = {each: name for name, each in reversed(words.items()) if each}
    for name, own in words.items():
        similar = [own, *(own - {word} for word in (sorted(own) if 6 < len(own) < 40 else ()))]
        if other := next((first[s] for s in similar if first.get(s, name) != name), None):
            message = f"'{name}' and '{other}' are described alike."
            findings.warn(
                documents[name], (), message, "Say when to use which: models choose by it."
            )


def _arguments(spec: ToolSpec) -> Iterator[Flaw]:
    arguments = spec.parameters["properties"]
    named = {"once_per": spec.once_per, "lock_on": spec.lock_on, "roots": list(spec.roots)}
    for option, names in (named | {"aliases": list(spec.aliases.values())}).items():
        for index, name in enumerate(names):
            if name not in arguments:
                message = f"'{option}' names '{name}', which is no argument of '{spec.name}'."
                yield (option, index), message, suggest(name, arguments)
    for name in spec.aliases.keys() & arguments.keys():
        yield ("aliases",), f"The alias '{name}' is itself an argument.", "Write alias: argument."
    for option in ("once_per", "lock_on", "reconcile"):
        if getattr(spec, option) and spec.effect != "write":
            message = f"'{option}' has no effect on a tool whose effect is '{spec.effect}'."
            yield (option,), message, "Use effect='write'."


def _matches(spec: ToolSpec, tools: dict[str, ToolSpec], whole: bool) -> Iterator[Flaw]:
    own = spec.parameters["properties"]
    for theirs, mine in spec.matches.items():
        tool, _, argument = theirs.partition(".")
        known = tools[tool].parameters["properties"] if tool in tools else None
        if mine is not None and mine.partition(".")[0] not in own:
            yield ("matches",), f"'{mine}' is no argument of '{spec.name}'.", suggest(mine, own)
        elif known is not None and argument.partition(".")[0] not in known:
            hint = suggest(argument, known)
            yield ("matches",), f"'{argument}' is no argument of '{tool}'.", hint
        elif known is None and tool != "input" and whole:
            hint = suggest(tool, tools, "Write tool.argument or input.name.")
            yield ("matches",), f"Unknown tool '{tool}'.", hint


def _unguarded(
    spec: ToolSpec, tools: dict[str, ToolSpec], is_function: bool
) -> tuple[str, str] | None:
    """The runtime never guesses a rule, so it asks for one where money is at stake."""
    profile = spec.profile
    if spec.effect == "read":
        return None
    sums = profile.sums or [
        each for each in spec.parameters["properties"] if each in profile.decimals
    ]
    if not (sums and profile.action in ("other", "create", "send")):
        relied_on = any(f"results.{spec.name}" in r for each in tools.values() for r in each.rules)
        if not (relied_on and profile.action == "read" and not spec.assumed):
            return None
        message = (
            f"Rules rest on '{spec.name}', which counts as a write, so it is never read again."
        )
        return message, 'If it only reads, give it:\n    effect="read"'
    if spec.requires or spec.approval_when or spec.impact in ("high", "critical"):
        return _repeatable(spec)
    amount = sums[0]
    limits = (
        f"{name}.{field}"
        for name, read in tools.items()
        if read.effect == "read"
        and read.parameters["properties"].keys() & spec.parameters["properties"].keys()
        for field in _LIMITS
        if field in read.returns.get("properties", ())
    )
    limit = next(limits, None)
    rule = f"args.{amount} <= results.{limit}" if limit else f"args.{amount} > 100"
    option, value = ("requires", f'["{rule}"]') if limit else ("approval_when", f'"{rule}"')
    message = f"'{spec.name}' seems to move money, and no rule limits its '{amount}'."
    if is_function:
        return message, f"Give its @tool one, such as:\n    {option}={value}"
    line = f"{spec.name}: {{{option}: {value}}}"
    return message, f"Give it one under 'tools:' in callsheet.yaml, such as `{line}`."


def _repeatable(spec: ToolSpec) -> tuple[str, str] | None:
    """A limit such as an order's total is the same after a payment as before it."""
    read = [x for rule in (*spec.requires, *spec.let.values()) for x in paths(rule)]
    limits = [path for path in read if path[0] in ("results", "calls")]
    fixed = limits and all(path[-1] in ("total", "amount") for path in limits)
    ids = [name for name in spec.parameters["properties"] if name_words(name)[-1] == "id"]
    if not (fixed and ids) or spec.once_per or spec.repeatable or spec.effect != "write":
        return None
    message = f"'{spec.name}' seems to move money, and another run can pay the same {ids[0]} again."
    return message, f'Limit it by what is left to pay, or give it:\n    once_per=["{ids[0]}"]'


def _place(spec: ToolSpec, code: Code, project: Path) -> Iterator[Flaw]:
    if spec.isolated and not callable(code):
        yield ("isolated",), "Only a function with @tool can be isolated.", "Remove it."
    remote = isinstance(code, Endpoint) or (isinstance(code, McpTool) and code.server.toolset.mcp)
    if spec.roots and remote:
        yield ("roots",), "A path on another machine cannot be checked here.", "Use 'requires'."
    for root in spec.roots.values():
        if not (Path(root).is_absolute() or (project / root).is_dir()):
            yield ("roots",), f"The root '{root}' is not a folder of the project.", "Create it."


def _alternatives(spec: ToolSpec, tools: dict[str, ToolSpec], whole: bool) -> Iterator[Flaw]:
    if spec.alternatives and spec.effect != "read":
        yield ("alternatives",), "Only a read can have alternatives.", "Remove them."
        return
    for index, name in enumerate(spec.alternatives):
        at, other = ("alternatives", index), tools.get(name)
        if name in (spec.name, *spec.alternatives[:index]):
            yield at, f"'{name}' is already a source of '{spec.name}'.", "Remove it."
        elif not other:
            if whole:
                yield at, f"Unknown tool '{name}'.", suggest(name, tools)
        elif other.effect != "read":
            yield at, f"The alternative '{name}' is not a read.", "If it only reads, say so."
        elif _shape(other.parameters) != _shape(spec.parameters):
            yield at, f"The alternative '{name}' takes other arguments.", "Give both the same."
        elif spec.returns and other.returns and _shape(other.returns) != _shape(spec.returns):
            yield at, f"The alternative '{name}' returns something else.", "Give both one type."
        elif own := _guards_beyond(other, spec):
            message = f"The alternative '{name}' runs under the guards of '{spec.name}' alone."
            yield at, message, f"Give both the same '{own[0]}'."


def _shape(schema: JsonObject) -> JsonObject:
    return dict(unworded(schema)) | {"required": set(schema.get("required", ())), "title": None}


def _guards_beyond(other: ToolSpec, spec: ToolSpec) -> list[str]:
    """And the roots that it lacks, since each source's paths are checked against its own."""
    own = [each for each in (*_GUARDS, "let") if each != "fallback" and getattr(other, each)]
    own += ["impact"] * (other.impact in ("high", "critical"))
    own = [each for each in own if getattr(other, each) != getattr(spec, each)]
    return own + ["roots"] * bool(spec.roots.keys() - other.roots.keys())


def _fallback(
    spec: ToolSpec, fallback: Fallback, tools: dict[str, ToolSpec], whole: bool
) -> Iterator[Flaw]:
    at = ("fallback",)
    if spec.effect != "read":
        yield at, "Only a read can have a fallback: a change is made or it is not.", "Remove it."
    if fallback == Fallback():
        yield at, "The fallback is empty.", "Give it 'cache', 'tool' or 'value'."
    if fallback.value is not None and (wrong := mismatches(spec.returns, fallback.value, False)):
        yield at, f"The fallback's value does not fit the result: {wrong[0]}.", "Correct it."
    if not (backup := tools.get(fallback.tool or "")):
        if fallback.tool and whole:
            yield at, f"Unknown tool '{fallback.tool}'.", suggest(fallback.tool, tools)
        return
    waits = backup.impact in ("high", "critical")
    if backup.effect != "read" or waits or any(getattr(backup, each) for each in _GUARDS):
        message = f"The backup '{backup.name}' runs under the guards of '{spec.name}' alone."
        yield at, message, f"Make it a read without approval or any of: {', '.join(_GUARDS)}."
    if backup.parameters["properties"].keys() != spec.parameters["properties"].keys():
        yield at, f"The backup '{backup.name}' takes other arguments.", "Give both the same."
