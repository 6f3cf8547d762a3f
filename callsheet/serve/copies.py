"""What fixes a version under `serve`: a copy of its sources, in the project's state folder.

Unlike a bundle, it has the modules that git ignores, and none of the tools' data.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path

from callsheet.base.errors import Unavailable
from callsheet.base.values import digest
from callsheet.project.pinning import pin
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Choices
from callsheet.serve.local import load_here
from callsheet.store.local import STATE_FOLDER, state_folder
from callsheet.store.redis.connection import Address

_FOLDER = "versions"
_DOCUMENTS = ("callsheet.*", "roles/*", "contracts/*")


def _modules(root: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(root, followlinks=True):
        here = Path(name)
        loops = here.is_symlink() and any(map(here.samefile, here.parents))
        if loops or (here != root and ("pyvenv.cfg" in files or "conda-meta" in folders)):
            folders.clear()
            continue
        folders[:] = [each for each in folders if each[0] != "." and each != "node_modules"]
        yield from (here / each for each in files if each.endswith(".py"))


def keep(root: Path, compiled: CompiledProject) -> str:
    """Returns the copy's name, which is the same for the same files."""
    files = {*_modules(root), *(each for pattern in _DOCUMENTS for each in root.glob(pattern))}
    files |= set(compiled.knowledge)
    (home := state_folder(root) / _FOLDER).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
        (draft := Path(scratch, "copy")).mkdir()
        sums = {}
        for file in sorted(each for each in files if each.is_file() and os.access(each, os.R_OK)):
            try:
                (copy := draft / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data := file.read_bytes())
            except OSError as error:
                raise Unavailable(f"The project cannot be copied to {home}: {error}") from None
            sums[str(file.relative_to(root))] = hashlib.sha256(data).hexdigest()
        if not (home / (name := digest(sums))).exists():
            draft.rename(home / name)
    return name


def path_of(root: Path, name: str) -> Path:
    if not (copy := root / STATE_FOLDER / _FOLDER / name).is_dir():
        raise Unavailable(f"This version's files are no longer in {copy.parent}.")
    return copy


def load(root: Path, name: str, choices: Choices, address: Address) -> CompiledProject:
    pin(root, path_of(root, name))
    return load_here(root, choices, address)


def discard_all_but(root: Path, needs: Container[str]) -> None:
    for copy in (root / STATE_FOLDER / _FOLDER).glob("*"):
        if f"copy:{copy.name}" not in needs:
            shutil.rmtree(copy, ignore_errors=True)
