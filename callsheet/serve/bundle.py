"""A project's files as one zip. It is kept in Redis, so that it outlives the cluster's head."""

import hashlib
import io
import os
import re
import shutil
import tempfile
import tomllib
import zipfile
from pathlib import Path

import platformdirs
import rignore

from callsheet.base.errors import InvalidInput, Unavailable
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Choices
from callsheet.serve.local import load_here
from callsheet.store.keys import Keys
from callsheet.store.redis.connection import Address
from callsheet.store.redis.primary import blocking_client

MAX_BYTES = 50_000_000
# Hidden files include .env and the local state. No ignore file can bring these back.
_NEVER = (".*", "*.env", "__pycache__", "node_modules", "*.results.jsonl", "*.results.files")
_RESULTS_HEAD = re.compile(rb'(\xef\xbb\xbf)?line,input,id,status,|\{"line": ?\d+, ?"input":')


def project_files(root: Path, without: Path | None = None) -> list[Path]:
    """Without hidden files, virtual environments, batches' results and what git would ignore."""
    root = root.resolve()
    above = [root, *root.parents]
    repository = next((each for each in above if (each / ".git").exists()), None)
    walk = rignore.walk(
        root,
        read_ignore_files=False,
        require_git=repository is not None,  # This stops at the repository's own folder.
        should_exclude_entry=lambda path: path != root and (path == without or _is_private(path)),
    )
    try:
        found = sorted(walk, key=lambda path: (path.parent.parts, path.name))
        outer = [each for each in above[1:] if not repository or each.is_relative_to(repository)]
        for folder in filter(Path.is_dir, [*outer, *found]):
            _require_readable(folder / ".gitignore")
        if repository:
            _require_readable(repository / ".git/info/exclude")
        for link in filter(Path.is_symlink, found):
            if link.is_dir() or not link.resolve().is_relative_to(root):
                name = link.relative_to(root).as_posix()
                raise InvalidInput(
                    f"{name} is a link out of the project or to a folder. Copy it, or put "
                    f"'/{name}' in the project's .gitignore."
                )
        files = [each for each in found if each.is_file()]
        kept = set(files) - _batch_files(files) - {(root / ".env").resolve()}
    except OSError as error:
        raise InvalidInput(f"The project's files cannot be listed: {error}") from None
    return [each for each in files if each in kept and each.resolve() in kept]


def _is_private(path: Path) -> bool:
    return any(map(path.match, _NEVER)) or os.path.exists(path / "pyvenv.cfg")


def _require_readable(rules: Path) -> None:
    """At a line that is not UTF-8, rignore silently drops all the rules that follow."""
    try:
        if rules.is_file():
            rules.read_bytes().decode()
    except UnicodeDecodeError:
        raise InvalidInput(f"{rules} is not UTF-8. Save it as that.") from None


def _batch_files(files: list[Path]) -> set[Path]:
    """Results can have any name. They have a .progress file, or else are known by their start."""
    results = {each.with_suffix("") for each in files if each.suffix == ".progress"}
    for each in files:
        with each.open("rb") as file:
            results |= {each} if _RESULTS_HEAD.match(file.read(40)) else set()
    made = {
        each.with_name(each.name + end) for each in results for end in ("", ".progress", ".tmp")
    }
    made |= {each.with_suffix(".files") for each in results}
    return {each for each in files if not made.isdisjoint([each, *each.parents])}


def _require_needed(root: Path, compiled: CompiledProject, files: list[Path]) -> None:
    named = {label for crew in compiled.crews.values() for label in crew.documents.values()}
    needed = {root / name for name in ("callsheet.yaml", "callsheet.yml", *named)}
    if missing := sorted(each for each in needed.difference(files) if each.is_file()):
        raise InvalidInput(
            f"The project needs {missing[0].relative_to(root)}, which git ignores or a batch "
            "wrote. To ship an ignored file, put its name after a '!' in the project's .gitignore."
        )


def pack(root: Path, compiled: CompiledProject | None = None) -> bytes:
    """The same files give the same bytes. `compiled` names its archive and its knowledge."""
    root, archive_url = root.resolve(), compiled and compiled.settings.archive.url
    files = project_files(root, (root / archive_url).resolve() if archive_url else None)
    if compiled:
        _require_needed(root, compiled, files)
    packed, size = io.BytesIO(), 0
    with zipfile.ZipFile(packed, "w") as archive:
        for path in files:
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
    with blocking_client(address.url) as client:
        client.set(Keys(address.project).tagged("bundle", name_of(bundle)), bundle)


def unpack(name: str, address: Address) -> Path:
    with blocking_client(address.url) as client:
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


def load(name: str, choices: Choices, address: Address) -> CompiledProject:
    """Unpack a bundle on this node, and import its tools."""
    os.chdir(folder := unpack(name, address))
    return load_here(folder, choices, address)
