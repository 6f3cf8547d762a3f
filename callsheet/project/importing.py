"""Importing a project's Python. Projects share module names, so each load forgets the last."""

import atexit
import contextlib
import gc
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from callsheet.base.secrecy import mask_secrets
from callsheet.base.values import shorten
from callsheet.project.documents import Document, Findings

_modules: set[str] = set()
_paths: set[str] = set()


def enter_project(root: Path) -> None:
    # Commands skip Python's last collections, but those flush the files that a project left open.
    atexit.unregister(gc.freeze)
    for name in [name for name in sys.modules if name.partition(".")[0] in {"tools", *_modules}]:
        del sys.modules[name]
        # Or inspect raises in any caller, if the name comes back as a folder with no __init__.py.
        inspect._filesbymodname.pop(name, None)  # type: ignore[attr-defined]
    own = [str(root), *([str(root / "src")] if (root / "src").is_dir() else [])]
    sys.path[:] = [*own, *(entry for entry in sys.path if entry not in {*own, *_paths})]
    _modules.clear()
    _paths.clear()
    _paths.update(own)
    importlib.invalidate_caches()


def also_look_in(folder: Path) -> None:
    """Last, so that a file such as types.py there hides nothing."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _paths.add(str(folder))


@contextlib.contextmanager
def importing(root: Path | None, file: Path | str, findings: Findings) -> Iterator[None]:
    """Whatever the project's code raises in here becomes a fault at its own line."""
    before = set(sys.modules)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A print must not spoil `--json`.
            yield
    except (Exception, SystemExit) as error:
        _report(error, str(file), root or Path.cwd(), findings)
    finally:
        for top in {name.partition(".")[0] for name in set(sys.modules) - before}:
            if any(Path(each, top).is_dir() or Path(each, f"{top}.py").exists() for each in _paths):
                _modules.add(top)


def import_named(name: str) -> object:
    """`package.module.attribute`, or `package.module:attribute`. Raises what the import does."""
    module, _, attribute = name.partition(":") if ":" in name else name.rpartition(".")
    if not module:
        raise ImportError(f"'{name}' is not of the form module.name")
    return reduce(getattr, attribute.split("."), importlib.import_module(module))


def _report(error: BaseException, file: str, root: Path, findings: Findings) -> None:
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    own = [p for p in places if Path(p[0]).is_relative_to(root) and "site-packages" not in p[0]]
    name, line = own[-1] if own else (file, 1)
    said = shorten(" ".join(mask_secrets(str(error)).split()), 500).rstrip(".")
    missing = isinstance(error, ModuleNotFoundError)
    findings.error(
        Document(os.path.relpath(root / name, root), None, {(): line or 1}),
        (),
        f"Importing this raised {type(error).__name__}: {said}.",
        "Install it in the environment that runs callsheet." if missing else "Correct that line.",
    )
