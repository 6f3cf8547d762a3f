"""Which of CrewAI's three shapes a folder has. Nothing is imported to find out."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_MAX_DEPTH = 5
_MAX_FOLDERS = 500
_PASSED_OVER = {"tests", "test", "node_modules", "__pycache__", "site-packages", "build", "dist"}
_IMPORTS_CREWAI = re.compile(rb"^\s*(from|import)\s+crewai\b", re.MULTILINE)
_MARKS = (rb"^\s*@CrewBase", rb"^[^#\n]*\bCrew\(")


@dataclass(frozen=True)
class Shape:
    kind: Literal["json", "python", "yaml"]
    files: list[Path]


def named(folder: Path, stem: str, *suffixes: str) -> Path | None:
    wanted = [stem.lower() + suffix for suffix in suffixes]
    found = {each.name.lower(): each for each in folder.iterdir()} if folder.is_dir() else {}
    return next((found[name] for name in wanted if name in found), None)


def _folders(root: Path) -> Iterator[Path]:
    """The nearest first, and few enough that a home folder is refused at once."""
    folders = [root]
    for folder in folders:
        yield folder
        if len(folder.relative_to(root).parts) < _MAX_DEPTH and len(folders) < _MAX_FOLDERS:
            folders += sorted(
                each
                for each in folder.iterdir()
                if each.name[0] != "." and each.name not in _PASSED_OVER
                if not each.is_symlink() and each.is_dir() and os.access(each, os.R_OK | os.X_OK)
                if not (each / "pyvenv.cfg").exists() and not _is_a_project(each)
            )


def _is_a_project(folder: Path) -> bool:
    """A folder that merely holds projects is not one, and their code must not be run for it."""
    return any((folder / name).exists() for name in ("pyproject.toml", "callsheet.yaml", ".git"))


def find(root: Path) -> Shape | None:
    if not root.is_dir():
        return None
    if file := named(root, "crew", ".jsonc", ".json"):
        return Shape("json", [file])
    folders = list(_folders(root))
    # Deeper code counts only in a folder that says that it is a project.
    near = folders if (root / "pyproject.toml").exists() or (root / "src").is_dir() else [root]
    scripts = {file: _head(file) for folder in near for file in sorted(folder.glob("*.py"))}
    scripts = {file: text for file, text in scripts.items() if _IMPORTS_CREWAI.search(text)}
    for mark in _MARKS:
        if files := [file for file, text in scripts.items() if re.search(mark, text, re.MULTILINE)]:
            return Shape("python", files)
    pairs = [
        file
        for folder in {*near, root / "config"}
        if (file := named(folder, "tasks", ".yaml", ".yml"))
        and named(folder, "agents", ".yaml", ".yml")
    ]
    return Shape("yaml", sorted(pairs)) if pairs else None


def _head(file: Path) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read(200_000).removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return b""


def has_own_tools(root: Path) -> bool:
    """Whether Callsheet's own `@tool`s stand beside the crew."""
    return b"callsheet" in _head(root / "tools.py")
