"""Writing many small files so that each is whole and survives a crash, for little CPU."""

import ctypes
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Group = Mapping[str, bytes]  # Contents by path.
_WRITERS = 16  # So that the latencies of a bucket or a network's disk overlap.
_MANY = 16  # From so many groups on, it is cheaper to sync the file system than each file.
_SYNCFS = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)  # Only Linux has it.


def write_groups(files: Any, root: str, groups: Sequence[Group]) -> list[BaseException | None]:
    """Each group's error. Without one, its files are safe, and the last has been read back."""
    errors: list[BaseException | None] = [None] * len(groups)
    local, suffix = "file" in files.protocol, f".{secrets.token_hex(4)}.tmp"
    together = local and _SYNCFS and len(groups) >= _MANY

    def for_each(step: Callable[[Group], None]) -> None:
        with ThreadPoolExecutor(_WRITERS) as threads:
            jobs = {i: threads.submit(step, x) for i, x in enumerate(groups) if not errors[i]}
        for i, job in jobs.items():
            errors[i] = job.exception()
        if together and not all(errors):
            _sync(root, everything=True)

    def upload(group: Group) -> None:  # An upload is already all or nothing.
        for path, data in group.items():
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.pipe_file(path, data)
        _require_same(files.cat_file(path), data)

    def draft(group: Group) -> None:
        for path, data in group.items():
            _write(path + suffix if data else path, data, sync=not together)

    def publish(group: Group) -> None:
        for path, data in group.items():
            if data:
                os.replace(path + suffix, path)
            if not together:
                _sync(os.path.dirname(path))
        with open(path, "rb", buffering=0) as file:
            _require_same(file.read(), data)

    for step in (draft, publish) if local else (upload,):
        for_each(step)
    for group in (each for each, error in zip(groups, errors, strict=True) if error and local):
        for path in filter(os.path.exists, (each + suffix for each in group)):
            os.unlink(path)  # Or each try on a full disk would leave more.
    return errors


def _require_same(found: bytes, written: bytes) -> None:
    if found != written:
        raise OSError("what was written cannot be read back")


def _write(path: str, data: bytes, sync: bool) -> None:
    try:
        file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        while data:
            data = data[os.write(file, data) :]
        if sync:
            os.fsync(file)
    finally:
        os.close(file)


def _sync(folder: str, everything: bool = False) -> None:
    opened = os.open(folder, os.O_RDONLY)
    try:
        if not (everything and _SYNCFS):
            os.fsync(opened)
        elif _SYNCFS(opened):
            raise OSError(os.strerror(ctypes.get_errno()))
    finally:
        os.close(opened)
