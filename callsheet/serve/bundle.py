"""A project's files as one zip. It is kept in Redis, so that it outlives the cluster's head."""

import hashlib
import io
import os
import re
import shutil
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pathspec
import platformdirs
import redis

from callsheet.contracts.errors import InvalidInput, Unavailable
from callsheet.roles.definition import Blueprint
from callsheet.roles.settings import Choices
from callsheet.serve.local import load_here
from callsheet.store.connection import Address
from callsheet.store.keys import Keys

MAX_BYTES = 50_000_000
# Hidden files include .env and the local state. No ignore file can bring these back.
_NEVER = pathspec.GitIgnoreSpec.from_lines([".*", "*.env", "__pycache__/", "node_modules/"])


def project_files(root: Path) -> Iterator[Path]:
    ignore = root / ".gitignore"
    lines = ignore.read_text(encoding="utf-8-sig").splitlines() if ignore.exists() else []
    ignored, secret = pathspec.GitIgnoreSpec.from_lines(lines), (root / ".env").resolve()

    def wanted(path: Path) -> bool:
        name = path.relative_to(root).as_posix() + "/" * path.is_dir()
        if _NEVER.match_file(name) or ignored.match_file(name) or (path / "pyvenv.cfg").exists():
            return False
        if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(root)):
            raise InvalidInput(
                f"{name} is a link out of the project or to a folder. Copy or ignore it."
            )
        return path.resolve() != secret

    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if wanted(Path(folder, name)))
        yield from filter(wanted, (Path(folder, name) for name in sorted(files)))


def pack(root: Path) -> bytes:
    """The same files give the same bytes."""
    packed, size = io.BytesIO(), 0
    with zipfile.ZipFile(packed, "w") as archive:
        for path in project_files(root):
            if (size := size + path.stat().st_size) > MAX_BYTES:
                raise InvalidInput(
                    f"With {path.relative_to(root)}, the project is larger than {MAX_BYTES:,} "
                    "bytes. List what need not be shipped in its .gitignore."
                )
            entry = zipfile.ZipInfo(path.relative_to(root).as_posix())
            entry.external_attr = (path.stat().st_mode & 0o777) << 16
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def requirements(root: Path) -> list[str]:
    """What the tools need, apart from Callsheet and Ray, which must be the cluster's own."""
    try:
        if (listed := root / "requirements.txt").exists():
            text = re.sub(r"\\\n", " ", listed.read_text(encoding="utf-8-sig"))
            lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()]
        elif (listed := root / "pyproject.toml").exists():
            project = tomllib.loads(listed.read_text(encoding="utf-8-sig")).get("project", {})
            lines = project.get("dependencies", [])
        else:
            return []
    except ValueError as error:
        raise InvalidInput(
            f"{listed.name} cannot be read as UTF-8 text of its kind: {error}"
        ) from None
    if local := [line for line in lines if re.match(r"-[rce]|\.", line)]:
        raise InvalidInput(f"{listed.name}: '{local[0]}' names a local file. List the packages.")
    return [line for line in lines if line and not re.match(r"(?i)(callsheet|ray)(?![\w.-])", line)]


def name_of(bundle: bytes) -> str:
    return hashlib.sha256(bundle).hexdigest()


def put(address: Address, bundle: bytes) -> None:
    with redis.Redis.from_url(address.url, socket_timeout=60) as client:
        client.set(Keys(address.project).tagged("bundle", name_of(bundle)), bundle)


def unpack(name: str, address: Address) -> Path:
    with redis.Redis.from_url(address.url, socket_timeout=60) as client:
        bundle = client.get(Keys(address.project).tagged("bundle", name))
    if not isinstance(bundle, bytes) or name_of(bundle) != name:
        raise Unavailable("The project's files in Redis are missing or changed. Deploy it again.")
    cache = platformdirs.user_cache_path("callsheet", ensure_exists=True)
    if not (folder := cache / f"project-{name[:16]}").exists():
        draft = Path(tempfile.mkdtemp(dir=cache))
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            for entry in archive.infolist():
                os.chmod(archive.extract(entry, draft), entry.external_attr >> 16 | 0o600)
        try:
            draft.rename(folder)
        except OSError:  # Another executor on this node was quicker.
            shutil.rmtree(draft)
    return folder


def load(name: str, choices: Choices, address: Address) -> Blueprint:
    """Unpack a bundle on this node, and import its tools."""
    os.chdir(folder := unpack(name, address))
    return load_here(folder, choices, address)
