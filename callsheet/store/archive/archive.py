"""Ended runs as files, in a folder or at any fsspec URL. This is a stored format.

    runs/AB/ABCD….json   a run's snapshot
    users/U/ABCD…        empty; it lets all of a user's runs be found
    requests/U/K         the id of the run that an idempotency key made
    conversations/U/C/T  a run's messages; C is its conversation's digest, and T its time and id
    once/AB/ABCD…        a key that Redis had no room for, by its digest: the holder of a `once_per`
    threads/…, issued/…  key, a conversation's thread, or the last run of one whose id we made
    usage/N.json         what some runs that are erased or have expired had used
    .once, .requests…    empty; each says that this archive has had such keys
    .shared              on a cluster, the word of its head node that this is the archive's folder

Without a user, U is `-/` and the next part's first two characters, so that no folder has them all.
Every method blocks, so call it in a thread.
"""

import contextlib
import glob
import shutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from callsheet.base.errors import Unavailable
from callsheet.base.secrecy import mask_secrets
from callsheet.base.values import digest, loads
from callsheet.store.archive.durable_files import Group, write_groups
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.snapshot import Snapshot

THREADS, ISSUED, REQUESTS = "threads", "issued", "requests"
_SHARED = ".shared"


def _unavailable(error: BaseException) -> Unavailable:
    return Unavailable(mask_secrets(f"The archive cannot be used: {error}"))


def issued_as(run: Snapshot) -> str:
    return digest(run.fields["tenant"], loads(run.fields["conversation"]))


def _owned(user: str, name: str) -> str:
    return f"{user or f'-/{name[:2]}'}/{name}"


class Archive:
    def __init__(self, url: str, on_cluster: bool = False) -> None:
        self._url, self._on_cluster = url, on_cluster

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
            raise _unavailable(error) from None

    def _run(self, root: str, run_id: str) -> str:
        return f"{root}/runs/{run_id[:2]}/{run_id}.json"

    def _markers(self, root: str, user: str, run_id: str) -> list[str]:
        return [f"{root}/users/{user}/{run_id}"] if user else []

    def _request(self, root: str, user: str, once: str) -> str:
        return f"{root}/{REQUESTS}/{_owned(user, once)}"

    def _key(self, root: str, kind: str, name: str) -> str:
        return f"{root}/{kind}/{(hashed := digest(name))[:2]}/{hashed}"

    def _messages(self, root: str, run: Snapshot) -> str:
        user, talk, listed = (run.fields[name] for name in ("user_key", "talk", "listed"))
        return f"{root}/conversations/{_owned(user, talk)}/{int(listed):020}-{run.run_id}.json"

    def conversations(self, user: str) -> list[str]:
        """The digests of a user's conversations, the latest first."""
        with self._files() as (files, root):
            files.invalidate_cache()
            paths = (path.split("/") for path in files.find(f"{root}/conversations/{user}"))
            return [path[-2] for path in sorted(paths, key=lambda path: path[-1], reverse=True)]

    def messages(self, user: str, talk: str, runs: int | None) -> list[bytes]:
        """Of a conversation's last `runs`, or of all, the oldest first."""
        with self._files() as (files, root):
            files.invalidate_cache()
            paths = files.find(f"{root}/conversations/{_owned(user, talk)}")
            whole = sorted(path for path in paths if path.endswith(".json"))
            return [files.cat_file(path) for path in whole[-(runs or 0) :]]

    def forget_conversations(self, user: str) -> bool:
        with self._files() as (files, root):
            files.invalidate_cache()
            found = files.find(folder := f"{root}/conversations/{user}")
            for talk in {path.split("/")[-2] for path in found}:
                _remove_with_drafts(files, self._key(root, THREADS, talk))
            _remove_folder(files, folder)
            return bool(found)

    def mark(self, name: str = _SHARED) -> None:
        with self._files() as (files, root):
            _write_all(files, root, {f"{root}/{name}": b""})

    def has_mark(self, name: str = _SHARED) -> bool:
        with self._files() as (files, root):
            return bool(files.exists(f"{root}/{name}"))

    def unmark(self, name: str) -> None:
        with self._files() as (files, root):
            files.rm_file(f"{root}/{name}")

    @property
    def needs_sharing(self) -> bool:
        url = self._url
        return self._on_cluster and ("://" not in url or url.startswith(("file:", "local:")))

    def _require_shared(self, root: str) -> None:
        """A node can join after the start, when all those that were there have been checked."""
        if self.needs_sharing and not self.has_mark():
            raise OSError(f"this node does not share {root} with the head")

    def put_keys(self, kind: str, values: Mapping[str, bytes]) -> None:
        with self._files() as (files, root):
            self._require_shared(root)
            _write_all(files, root, {self._key(root, kind, name): x for name, x in values.items()})

    def get_key(self, kind: str, name: str) -> bytes | None:
        with self._files() as (files, root), contextlib.suppress(FileNotFoundError):
            return bytes(files.cat_file(self._key(root, kind, name)))
        return None

    def remove_key(self, kind: str, name: str) -> None:
        with self._files() as (files, root), contextlib.suppress(FileNotFoundError):
            files.rm_file(self._key(root, kind, name))

    def put(self, *runs: Snapshot) -> list[Unavailable | None]:
        """Each run's error. One without is whole, synced and has been read back."""
        with self._files() as (files, root):
            self._require_shared(root)
            errors = write_groups(files, root, [self._files_of(root, each) for each in runs])
        return [_unavailable(each) if each else None for each in errors]

    def _files_of(self, root: str, run: Snapshot) -> Group:
        user = run.fields["user_key"]
        group = dict.fromkeys(self._markers(root, user, run.run_id), b"")
        if told := run.fields.get("messages"):
            group[self._messages(root, run)] = told.encode()
        group |= {self._request(root, user, once): run.run_id.encode() for once in run.requests}
        return group | {self._run(root, run.run_id): run.model_dump_json().encode()}

    def get(self, run_id: str) -> Snapshot | None:
        with self._files() as (files, root):
            try:
                data = files.cat_file(self._run(root, run_id))
            except FileNotFoundError:
                return None
        try:
            return Snapshot.model_validate_json(data).model_copy(update={"run_id": run_id})
        except ValueError:
            raise BrokenJournal(f"The archive's file of run {run_id} cannot be read.") from None

    def requested(self, user: str, once: str) -> Snapshot | None:
        """The run that was made for this digest of an idempotency key."""
        with self._files() as (files, root):
            try:
                run_id = files.read_text(self._request(root, user, once))
            except FileNotFoundError:
                return None
        return self.get(run_id)

    def run_ids(self) -> list[str]:
        return self._names("runs")

    def _names(self, folder: str) -> list[str]:
        with self._files() as (files, root):
            files.invalidate_cache()
            names = (path.rpartition("/")[2] for path in files.find(f"{root}/{folder}"))
            return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def runs_of(self, user: str) -> list[str]:
        with self._files() as (files, root):
            files.invalidate_cache()
            return [path.rpartition("/")[2] for path in files.find(f"{root}/users/{user}")]

    def put_usage(self, batch: str, data: bytes) -> None:
        with self._files() as (files, root):
            self._require_shared(root)
            _write_all(files, root, {f"{root}/usage/{batch}.json": data})

    def get_usage(self, batch: str) -> bytes:
        with self._files() as (files, root):
            return bytes(files.cat_file(f"{root}/usage/{batch}.json"))

    def usage_batches(self) -> list[str]:
        return self._names("usage")

    def erase(self, user: str) -> None:
        """Remove all the runs of the user with this digest."""
        self.forget_conversations(user)
        run_ids = self.runs_of(user)
        with self._files() as (files, root):
            for run_id in run_ids:
                _remove_with_drafts(files, self._run(root, run_id))
            for folder in (REQUESTS, "users"):
                _remove_folder(files, f"{root}/{folder}/{user}")

    def remove(self, snapshot: Snapshot) -> None:
        with self._files() as (files, root):
            user = snapshot.fields["user_key"]
            paths = [*self._markers(root, user, snapshot.run_id), self._run(root, snapshot.run_id)]
            for once in snapshot.requests:
                if (made := self.requested(user, once)) and made.run_id == snapshot.run_id:
                    paths.append(self._request(root, user, once))
            if talk := snapshot.fields.get("talk"):
                paths.append(told := self._messages(root, snapshot))
                files.invalidate_cache()
                if len(files.find(told.rpartition("/")[0])) <= files.exists(told):  # Its last run.
                    paths.append(self._key(root, THREADS, talk))
                if self.get_key(ISSUED, issued_as(snapshot)) == snapshot.run_id.encode():
                    paths.append(self._key(root, ISSUED, issued_as(snapshot)))
            for path in reversed(paths):
                with contextlib.suppress(FileNotFoundError):
                    files.rm_file(path)


def _write_all(files: Any, root: str, contents: Mapping[str, bytes]) -> None:
    for error in write_groups(files, root, [{path: data} for path, data in contents.items()]):
        if error:
            raise error


def _remove_with_drafts(files: Any, path: str) -> None:
    """A crash can leave one. An object store has none."""
    for each in glob.glob(f"{glob.escape(path)}*") if "file" in files.protocol else [path]:
        with contextlib.suppress(FileNotFoundError):
            files.rm_file(each)


def _remove_folder(files: Any, folder: str) -> None:
    """fsspec's `rm` would take brackets in the archive's own path for a pattern."""
    with contextlib.suppress(FileNotFoundError):
        if "file" in files.protocol:
            shutil.rmtree(folder)
        else:
            for path in files.find(folder):
                files.rm_file(path)
