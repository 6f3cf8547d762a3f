"""`callsheet serve`, `deploy`, `freeze` and `release`."""

from pathlib import Path
from typing import Annotated

import typer

from callsheet.cli import common
from callsheet.cli.terminal import emit, note, say

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]


def _show_key(secret: str) -> None:
    say("The first admin key, which is not shown again: ", (secret, "bold"))


def serve(
    project: common.ProjectArgument = Path(),
    host: Host = "127.0.0.1",
    port: Port = 8000,
    model: common.Model = None,
) -> None:
    """Run the service on this machine, in the foreground. Unfinished runs resume."""
    import contextlib
    import signal

    from callsheet.api.local import checked_store
    from callsheet.api.loop import LoopThread
    from callsheet.project.loader import open_project
    from callsheet.serve.cluster import prepare_environment
    from callsheet.serve.local import on_this_machine
    from callsheet.store.api_keys import admin_secret, hashed, new_secret
    from callsheet.store.local import project_store

    with common.reported(), contextlib.closing(LoopThread()) as loop:
        root = open_project(project)
        compiled = common.checked(root, model)
        admin_secret()
        prepare_environment()
        from callsheet.serve import service
        from callsheet.serve.release import Release

        service.listener(host, port, shared=False).close()  # Gateways would share it with anyone.
        enter = loop.exits.enter_context
        try:
            address = enter(project_store(root, compiled.settings, common.progress))
            store = loop.enter(checked_store(address, compiled))
            compiled, posting = enter(on_this_machine(compiled, address, common.progress))
            release = Release.of(compiled, host=host, port=port, folder=str(root))
            if loop.call(store.api_keys.ensure_admin(hashed(secret := new_secret()))):
                _show_key(secret)
            try:
                service.launch(release, posting)
                say(f"Serving {', '.join(compiled.crews)} at http://{host}:{port}")
                note(("Open that address in a browser for the console.", "dim"))
                while True:
                    signal.pause()
            except KeyboardInterrupt:
                note("Stopping. Writes under way finish first. Ctrl-C again ends it now.")
                service.stop(release)
        finally:
            common.ignore_interrupts()


def deploy(
    address: Annotated[str, typer.Option(help="Ray's dashboard URL, or on a node, its address.")],
    project: common.ProjectArgument = Path(),
    host: Host = "127.0.0.1",
    port: Port = 8000,
    model: common.Model = None,
    as_json: common.AsJson = False,
) -> None:
    """Put the service on a Ray cluster, or roll it over to the project as it is now."""
    import os

    from callsheet.project.loader import open_project
    from callsheet.store.api_keys import hashed, new_secret

    with common.reported(as_json):
        root = open_project(project)
        compiled = common.checked(root, model)
        os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # Or Ray uploads the folder, .env too.
        from callsheet.serve.deploy import deploy as send

        common.progress(f"Deploying to {address}")
        receipt = send(compiled, root, address, host, port, hashed(secret := new_secret()))
    warnings = list(receipt.warnings)
    if not compiled.settings.archive.url:
        warnings.append("No 'archive.url' is set, so ended runs stay in Redis.")
    if as_json:
        key = secret if receipt.made_admin_key else None
        emit({"url": f"http://{host}:{port}", "admin_key": key, "warnings": warnings})
        return
    for warning in warnings:
        note(("warning: ", "yellow"), warning)
    if receipt.made_admin_key:
        _show_key(secret)
    say(f"Deployed. The head node serves {', '.join(compiled.crews)} at http://{host}:{port}")


def _set_frozen(crew: str, project: Path, server: str | None, frozen: bool) -> None:
    from callsheet.cli import reach

    with common.reported():
        if not server:
            common.checked(project, None).crew(crew)
        reach.with_records(project, server, lambda at: (at.freeze if frozen else at.release)(crew))
    say(f"The crew {crew} takes {'no new runs' if frozen else 'runs'} now.")


def freeze(crew: str, project: common.ProjectOption = Path(), server: common.Server = None) -> None:
    """Have a crew take no new runs. Those under way go on."""
    _set_frozen(crew, project, server, True)


def release(
    crew: str, project: common.ProjectOption = Path(), server: common.Server = None
) -> None:
    """Have a frozen crew take runs again."""
    _set_frozen(crew, project, server, False)
