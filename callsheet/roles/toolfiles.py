"""Importing a project's `tools.py` or `tools/`, and finding where each tool was written."""

import ast
import contextlib
import importlib
import inspect
import os
import sys
import textwrap
import traceback
from pathlib import Path

from callsheet.contracts.errors import mask_secrets
from callsheet.contracts.signatures import Signature
from callsheet.contracts.tools import ToolFunction, tool_options
from callsheet.roles.documents import Document, Findings, Place

_imported: dict[Path, set[str]] = {}


def import_tools(root: Path, findings: Findings) -> tuple[list[ToolFunction], bool]:
    """The project's tools, and whether every file could be imported."""
    files = [*root.glob("tools.py"), *sorted(root.glob("tools/**/*.py"))]
    files = [file for file in files if not file.name.startswith(".")]
    _make_importable(root)
    before = set(sys.modules)
    found: list[ToolFunction] = []
    whole = True
    for file in files:
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        try:
            with contextlib.redirect_stdout(sys.stderr):  # A print must not spoil `--json`.
                module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            whole = False
            _report(error, file, root, findings)
            continue
        for each in vars(module).values():
            if tool_options(each) is not None and each not in found:
                found.append(each)
    tops = {name.partition(".")[0] for name in set(sys.modules) - before}
    _imported[root] = {
        top for top in tops if (root / top).is_dir() or (root / f"{top}.py").exists()
    }
    return found, whole


def _make_importable(root: Path) -> None:
    """Every project calls its module `tools`, so the last one's modules have to go first."""
    stale = {"tools"}.union(*_imported.values())
    for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
        del sys.modules[name]
    others = {str(each) for each in (*_imported, root)}
    sys.path[:] = [str(root), *(entry for entry in sys.path if entry not in others)]
    _imported.clear()
    importlib.invalidate_caches()


def _report(error: BaseException, file: Path, root: Path, findings: Findings) -> None:
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    own = [p for p in places if Path(p[0]).is_relative_to(root) and "site-packages" not in p[0]]
    name, line = own[-1] if own else (str(file), 1)
    missing = isinstance(error, ModuleNotFoundError)
    findings.error(
        Document(os.path.relpath(name, root), None, {(): line or 1}),
        (),
        mask_secrets(f"Importing this raised {type(error).__name__}: {error}."),
        "Install it in the environment that runs callsheet." if missing else "Correct that line.",
    )


def describe_tool(function: ToolFunction, root: Path | None, findings: Findings) -> Document | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    file, first = (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 1)
    label = os.path.relpath(file, root) if root else file
    document = Document(label, None, {(): first} | _option_lines(function, first))
    try:
        document.data = Signature(function).describe()
    except ValueError as error:
        cause, _, mend = str(error).partition(". ")
        findings.error(document, (), f"In the tool '{function.__name__}': {cause}.", mend)
        return None
    return document


def _option_lines(function: ToolFunction, first: int) -> dict[Place, int]:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError, TypeError):
        return {}  # Typed at a prompt, so there is no source to point into.
    lines: dict[Place, int] = {}
    for decorator in getattr(tree.body[0], "decorator_list", ()):
        for option in getattr(decorator, "keywords", ()):
            lines[(option.arg,)] = first + option.lineno - 1
            for index, item in enumerate(getattr(option.value, "elts", ())):
                lines[option.arg, index] = first + item.lineno - 1
    return lines
