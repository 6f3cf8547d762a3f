"""The Redis to use: the one that the environment names, or a local one that commands share."""

import asyncio
import contextlib
import fcntl
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import platformdirs

from callsheet.base.errors import Unavailable
from callsheet.roles.settings import Settings
from callsheet.store.redis.connection import Address
from callsheet.store.redis.sentinel import SCHEMES

STATE_FOLDER = ".callsheet"
SQLITE = "sqlite:///"
Notify = Callable[[str], object]
_START_SECONDS = 300


def state_folder(root: Path) -> Path:
    folder = root / STATE_FOLDER
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise Unavailable(f"{folder} cannot be written: {error.strerror}.") from None
    return folder


def outside_address(settings: Settings, root: Path | None = None) -> Address | None:
    """The Redis that the environment names. Without a `root`, as on a cluster, no key is made."""
    if not (url := os.environ.get("CALLSHEET_REDIS_URL")):
        return None
    if not url.startswith(schemes := ("redis://", "rediss://", "unix://", *SCHEMES)):
        raise Unavailable(f"CALLSHEET_REDIS_URL must start with one of {', '.join(schemes)}.")
    if not root and not os.environ.get("CALLSHEET_CHAIN_KEY"):
        return None
    # An outside Redis outlives a checkout, so its key must too.
    key = _chain_key(platformdirs.user_data_path("callsheet"))
    index = _index(settings, root, f"index-{settings.name}.db")
    return Address(url, settings.name, key, _archive(settings, root), not root, index)


@contextlib.contextmanager
def project_store(root: Path, settings: Settings, notify: Notify) -> Iterator[Address]:
    if address := outside_address(settings, root):
        yield address
        return
    folder = state_folder(root)
    with local_server(folder / "redis", notify) as url:
        archive = _archive(settings, root) or str(folder / "archive")
        index = _index(settings, root, "index.db")
        # The folder holds one project, so a new `name` must not hide what is stored there.
        yield Address(url, "local", _chain_key(folder), archive, index=index)


def _archive(settings: Settings, root: Path | None) -> str | None:
    url = settings.archive.url
    return str(root / Path(url).expanduser()) if url and root and "://" not in url else url


def _index(settings: Settings, root: Path | None, file: str) -> str | None:
    """A cluster has none by default, since each node would have a file of its own."""
    url = settings.archive.index or (f"{SQLITE}{STATE_FOLDER}/{file}" if root else None)
    if url and root and url.startswith(SQLITE):
        return SQLITE + str(root.absolute() / Path(url.removeprefix(SQLITE)).expanduser())
    return url


def _chain_key(folder: Path) -> bytes:
    if key := os.environ.get("CALLSHEET_CHAIN_KEY"):
        if len(key) < 16:
            raise Unavailable("CALLSHEET_CHAIN_KEY is too short. Use 16 characters or more.")
        return key.encode()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(folder / "chain.key", fcntl.LOCK_EX) as file:
        file.seek(0)
        if not (key := file.read().strip()):
            file.write(key := secrets.token_hex(32))
            file.flush()
            os.fsync(file.fileno())
    return key.encode()


@contextlib.contextmanager
def _locked(path: Path, mode: int) -> Iterator[IO[str]]:
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, mode)
        yield file


def _held(path: Path) -> bool:
    try:
        with _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True


@contextlib.contextmanager
def local_server(folder: Path, notify: Notify, durable: bool = True) -> Iterator[str]:
    """The URL of the folder's server, which `redis/launcher.py` stops after its last user."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    launcher = None
    locks = contextlib.ExitStack()
    try:
        with _locked(folder / "door.lock", fcntl.LOCK_EX):
            locks.enter_context(_locked(folder / "users.lock", fcntl.LOCK_SH))
            locks.enter_context(_locked(folder / "present.lock", fcntl.LOCK_SH))
            if not _held(folder / "keeper.lock"):
                (folder / "address.json").unlink(missing_ok=True)
                launcher = _start_launcher(folder, _server_program(notify), durable)
            url = _await_address(folder, launcher)
        yield url
    finally:
        with _locked(folder / "door.lock", fcntl.LOCK_EX):
            locks.close()
            if not _held(folder / "present.lock"):  # The last one out waits for the server to stop.
                with _locked(folder / "keeper.lock", fcntl.LOCK_EX):
                    if launcher:
                        launcher.wait()


def _start_launcher(folder: Path, program: str, durable: bool) -> subprocess.Popen[bytes]:
    script = Path(__file__).parent / "redis" / "launcher.py"
    with open(folder / "server.log", "wb") as log:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", script, program, "durable" if durable else "volatile"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C must leave Redis up, to record the cancel.
        )


def _await_address(folder: Path, launcher: subprocess.Popen[bytes] | None) -> str:
    deadline = time.monotonic() + _START_SECONDS
    while not (folder / "address.json").exists():
        if (launcher and launcher.poll() is not None) or time.monotonic() > deadline:
            log = "\n".join((folder / "server.log").read_text(errors="replace").splitlines()[-5:])
            raise Unavailable(f"The local Redis did not start. The end of its log:\n{log}")
        time.sleep(0.005)
    return str(json.loads((folder / "address.json").read_text())["url"])


def _server_program(notify: Notify) -> str:
    for name in ("valkey-server", "redis-server"):
        if program := shutil.which(name):
            return program
    cache = platformdirs.user_cache_path("callsheet", ensure_exists=True)
    with _locked(cache / "valkey.lock", fcntl.LOCK_EX):
        if not (cache / "valkey" / "complete").exists():
            notify("Downloading Valkey (a Redis server) from conda-forge, once")
            with ThreadPoolExecutor(1) as thread:  # The caller may have a loop running.
                thread.submit(asyncio.run, _install_valkey(cache)).result()
            (cache / "valkey" / "complete").touch()
    return str(cache / "valkey" / "bin" / "valkey-server")


async def _install_valkey(cache: Path) -> None:
    import rattler

    try:
        packages = await rattler.solve(
            ["conda-forge"], ["valkey-server"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(packages, cache / "valkey", show_progress=False)
    except Exception as error:  # Its errors have no common base.
        raise Unavailable(
            f"Valkey could not be downloaded: {error}. Put valkey-server or redis-server on "
            "PATH, or set CALLSHEET_REDIS_URL."
        ) from None
