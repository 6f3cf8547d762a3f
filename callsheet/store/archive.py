"""Ended runs as files, in a folder or at any fsspec URL. This is a stored format.

    runs/AB/ABCD….json   a run's snapshot
    users/U/ABCD…        empty; it lets all of a user's runs be found

Every method blocks, so call it in a thread.
"""

import contextlib
import os
import secrets
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from callsheet.contracts.errors import Unavailable
from callsheet.contracts.secrecy import mask_secrets
from callsheet.store.chain import BrokenJournal
from callsheet.store.snapshot import Snapshot


class Archive:
    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        files, root = fsspec.url_to_fs(self._url)
        return files, root.rstrip("/")

    @contextlib.contextmanager
    def _files(self) -> Iterator[tuple[Any, str]]:
        try:
            yield self._opened
        except Exception as error:  # Each kind of file system has errors of its own.
            raise Unavailable(mask_secrets(f"The archive cannot be used: {error}")) from None

    def _paths(self, root: str, run_id: str, user: str = "") -> list[str]:
        marker = [f"{root}/users/{user}/{run_id}"] if user else []
        return [*marker, f"{root}/runs/{run_id[:2]}/{run_id}.json"]

    def put(self, snapshot: Snapshot) -> None:
        """Returns only once the file is whole, synced and has been read back."""
        data = snapshot.model_dump_json().encode()
        with self._files() as (files, root):
            *markers, path = self._paths(root, snapshot.run_id, snapshot.fields["user_key"])
            for each in (*markers, path):
                files.makedirs(each.rpartition("/")[0], exist_ok=True)
            for each in markers:
                files.pipe_file(each, b"")
            if "file" in files.protocol:  # An object store's upload is already all or nothing.
                _replace(path, data)
            else:
                files.pipe_file(path, data)
            if files.cat_file(path) != data:
                raise OSError("what was written cannot be read back")

    def get(self, run_id: str) -> Snapshot | None:
        with self._files() as (files, root):
            try:
                data = files.cat_file(self._paths(root, run_id)[-1])
            except FileNotFoundError:
                return None
        try:
            return Snapshot.model_validate_json(data).model_copy(update={"run_id": run_id})
        except ValueError:
            raise BrokenJournal(f"The archive's file of run {run_id} cannot be read.") from None

    def run_ids(self) -> list[str]:
        with self._files() as (files, root):
            files.invalidate_cache()
            names = (path.rpartition("/")[2] for path in files.find(f"{root}/runs"))
            return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def erase(self, user: str) -> int:
        """Remove all the runs of the user with this digest, and return how many there were."""
        with self._files() as (files, root):
            files.invalidate_cache()
            run_ids = [path.rpartition("/")[2] for path in files.find(f"{root}/users/{user}")]
            for run_id in run_ids:  # With any draft that a crash has left.
                for path in files.glob(f"{self._paths(root, run_id)[-1]}*"):
                    files.rm_file(path)
            with contextlib.suppress(FileNotFoundError):
                files.rm(f"{root}/users/{user}", recursive=True)
        return len(run_ids)

    def remove(self, snapshot: Snapshot) -> None:
        with self._files() as (files, root):
            for path in reversed(self._paths(root, snapshot.run_id, snapshot.fields["user_key"])):
                with contextlib.suppress(FileNotFoundError):
                    files.rm_file(path)


def _replace(path: str, data: bytes) -> None:
    draft = f"{path}.{secrets.token_hex(4)}.tmp"
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
