"""`callsheet serve` in the foreground: on Ray or inline, and following edits if asked to."""

import contextlib
import os
import signal
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from callsheet.api.loop import LoopThread
from callsheet.base.errors import CallsheetError, InvalidInput
from callsheet.base.process import collect_seldom
from callsheet.cli import common
from callsheet.cli.terminal import note, say
from callsheet.project.importing import enter_project
from callsheet.project.loader import open_project
from callsheet.project.pinning import pin
from callsheet.roles.definition import CompiledProject
from callsheet.serve import copies, local
from callsheet.serve.ports import listener
from callsheet.serve.release import Release
from callsheet.service.local import local_person
from callsheet.service.prepare import checked_store, prepare
from callsheet.store.api_keys import admin_secret, hashed, new_secret
from callsheet.store.local import project_store
from callsheet.store.store import Store
from callsheet.store.versions import Manager

_SOURCES = (".py", ".yaml", ".yml", ".jsonc")


@dataclass
class _Service:
    root: Path
    loop: LoopThread
    store: Store
    host: str
    port: int
    serving: Release | None = None

    def _begin(self, compiled: CompiledProject, manager: Manager, force: bool) -> Release:
        files = {"folder": str(self.root), "sources": copies.keep(self.root, compiled)}
        release = Release.of(compiled, host=self.host, port=self.port, **files)
        return self.loop.call(release.begin(self.store, local_person(), manager, force))

    def launch(self, compiled: CompiledProject) -> str:
        """Returns its version. The one before it serves until it is up."""
        try:
            self.serving = self._roll_out(compiled)
        finally:
            copies.discard_all_but(self.root, self.loop.call(self.store.versions.history()).needs)
        return self.serving.version

    def _roll_out(self, compiled: CompiledProject) -> Release:
        """The first has nothing to protect, and one machine has no GPUs for two sets of models."""
        from callsheet.serve import service

        placed = local.with_local_models(compiled, common.progress, ray=True)
        force = not self.serving or any(each.engine == "vllm" for each in placed.models.values())
        release = self._begin(placed, "callsheet", force)
        config = local.worker_config(placed, self.store.address)
        self.loop.call(service.launch(self.store, release, config))
        return release

    def stop(self, project: str) -> None:
        from callsheet.serve import service

        service.stop(project)

    def checking(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


@dataclass(kw_only=True)
class _Inline(_Service):
    listening: socket.socket
    _running: LoopThread | None = None

    def _roll_out(self, compiled: CompiledProject) -> Release:
        from callsheet.models.local.inline import InlineModel
        from callsheet.serve.inline import inline_service
        from callsheet.telemetry.logs import log_as_json

        placed = local.with_local_models(compiled, common.progress, ray=False)
        if self.serving:
            from callsheet.serve.model_check import changed, require_answers

            new = {
                n: placed.models[n] for n in changed(placed.models, self.serving.compiled.models)
            }
            self.loop.call(require_answers({n: m for n, m in new.items() if not m.hosted}))
        release = self._begin(placed, "inline", force=True)
        # Held first, so that weights that both releases use stay loaded.
        self._models = [InlineModel(each) for each in placed.models.values() if each.hosted]
        self.stop(placed.settings.name)
        self._pin(release)
        os.chdir(compiled.workdir or os.curdir)
        log_as_json()
        self._running = LoopThread()
        self._running.enter(inline_service(placed, release, self.store.address, self.listening))
        return release

    def _pin(self, release: Release | None) -> None:
        pin(self.root, copies.path_of(self.root, release.sources or "") if release else None)

    def stop(self, project: str) -> None:
        if running := self._running:
            self._running = None
            running.close()

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """An edit is read from the folder. If it is refused, what it imported is forgotten."""
        self._pin(None)
        try:
            yield
        except CallsheetError:
            enter_project(self.root)
            self._pin(self.serving)
            raise


def serve(
    project: Path, model: str | None, host: str, port: int, inline: bool, reload: bool
) -> None:
    inherited = set(os.environ)
    root = open_project(project)
    from_file = set(os.environ) - inherited
    compiled = common.checked(root, model)
    admin_secret()
    local.require_secrets(compiled)
    with contextlib.closing(LoopThread()) as loop:
        enter = loop.exits.enter_context
        listening = enter(listener(host, port, shared=False))
        try:
            address = enter(project_store(root, compiled.settings, common.progress))
            store = loop.enter(checked_store(address, compiled))
            if not inline:
                listening.close()  # That was a probe: gateways would share the port with anyone.
                enter(local.start_ray(common.progress))
            where = root, loop, store, host, port
            service = _Inline(*where, listening=listening) if inline else _Service(*where)
            if loop.call(store.api_keys.ensure_admin(hashed(secret := new_secret()))):
                common.show_admin_key(secret)
            try:
                edits = _Edits(root, compiled) if reload else None
                version = service.launch(compiled)
                collect_seldom()
                say(f"Serving {', '.join(compiled.crews)} ({version}) at http://{host}:{port}")
                note(("Open that address in a browser for the console.", "dim"))
                while not edits:
                    signal.pause()
                for _ in edits:
                    try:
                        with service.checking():
                            edits.compiled = _reloaded(root, model, compiled, from_file)
                            loop.call(prepare(store, edits.compiled))
                            version = service.launch(edits.compiled)
                    except CallsheetError as error:
                        note(("Not reloaded: ", "bold red"), str(error))
                    else:
                        say(f"Reloaded {', '.join(edits.compiled.crews)} ({version})")
            except KeyboardInterrupt:
                note("Stopping. Writes under way finish first. Ctrl-C again ends it now.")
                service.stop(compiled.settings.name)
        finally:
            common.ignore_interrupts()


def _reloaded(
    root: Path, model: str | None, first: CompiledProject, from_file: set[str]
) -> CompiledProject:
    """`from_file` are the variables that .env has set, and so may change."""
    for name in from_file:
        os.environ.pop(name, None)
    inherited = set(os.environ)
    open_project(root)
    from_file |= set(os.environ) - inherited
    compiled = common.checked(root, model)
    now, before = compiled.settings, first.settings
    if (now.name, now.archive.url) != (before.name, before.archive.url):
        raise InvalidInput("A new `name` or `archive.url` takes a restart.")
    local.require_secrets(compiled)
    return compiled


class _Edits:
    """Changes to what the project is made of. Files that its tools write are none."""

    def __init__(self, root: Path, compiled: CompiledProject) -> None:
        from watchfiles import DefaultFilter, watch

        self._root, self.compiled, usual = root, compiled, DefaultFilter()
        self._changes = watch(
            root,
            watch_filter=lambda change, path: usual(change, path) and self._matters(Path(path)),
            rust_timeout=200,
            yield_on_timeout=True,
        )
        next(self._changes)  # It watches from now on, and so while the service starts too.

    def _matters(self, file: Path) -> bool:
        relative = file.relative_to(self._root)
        if relative.name == ".env":
            return True
        if any(part.startswith(".") for part in relative.parts):
            return False
        documents = {
            Path(n) for crew in self.compiled.crews.values() for n in crew.documents.values()
        }
        folders = {each.parent for each in documents} - {Path()}
        named = {Path(each.openapi or "") for each in self.compiled.settings.toolsets.values()}
        return (
            file.suffix in _SOURCES or relative in documents | named or relative.parent in folders
        )

    def __iter__(self) -> Iterator[object]:
        return filter(None, self._changes)
