"""A backend with actors of its own, in this process or on Ray. They take only its runs."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from callsheet.actors.direct import DirectTransport, inline_transport
from callsheet.actors.start import start_actors
from callsheet.api.handle import BackendThread
from callsheet.api.loop import LoopThread
from callsheet.contracts.runs import Run
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Webhook
from callsheet.serve import local
from callsheet.serve.wiring import clients_for, jobs_for
from callsheet.service.local import LocalBackend, local_person
from callsheet.service.prepare import checked_store
from callsheet.store.local import Notify, project_store
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store

if TYPE_CHECKING:
    from callsheet.actors.on_ray import RayTransport

LATE_WRITE_SECONDS = 10
_EMBEDDER_SECONDS = 120


def open_local(
    compiled: CompiledProject,
    notify: Notify,
    *,
    ray: bool,
    address: Address | None = None,
    drain: float = 0,
) -> BackendThread[LocalBackend]:
    """Start a project's actors. Without an `address`, they use the project's own store.

    Inline, closing it gives the work under way `drain` seconds.
    """
    local.require_secrets(compiled)
    loop, home = LoopThread(), compiled.root or Path.cwd()
    enter = loop.exits.enter_context
    try:
        address = address or enter(project_store(home, compiled.settings, notify))
        store = loop.enter(checked_store(address, compiled))
        transport: DirectTransport | RayTransport
        if ray:
            enter(local.start_ray(notify))
        placed = local.with_local_models(compiled, notify, ray)
        load_tools = applications = None
        if ray:
            from callsheet.actors import on_ray

            load_tools, applications = local.tool_loader(placed), local.host_local_models(placed)
            transport = loop.enter(on_ray.RayTransport(local.worker_config(placed, address)))
        else:
            transport = loop.enter(inline_transport(address, drain))
        clients, jobs = clients_for(placed.models, applications), jobs_for(placed, False)
        loop.call(start_actors(transport, placed, clients, load_tools=load_tools, jobs=jobs))
        # A first run would otherwise always recall by words alone.
        loop.call(transport.call("governor", "await_embedder", _EMBEDDER_SECONDS))
    except BaseException:
        loop.close()
        raise
    backend = LocalBackend(
        store,
        compiled,
        person=local_person(),
        runners=transport.pools["runner"],
        on_settled=partial(_on_settled, store, transport, compiled.settings.webhook),
    )
    return BackendThread(loop, backend)


async def _on_settled(
    store: Store, transport: "DirectTransport | RayTransport", webhook: Webhook | None, run: Run
) -> None:
    """Our actors end with us, so a late write and the webhook get their chance now."""
    if run.waiting and run.waiting.kind == "in_doubt":
        await transport.call("executor", "finish_writes", LATE_WRITE_SECONDS)
    if webhook and (run.waits or "run.ended" in webhook.hears):
        from callsheet.service.webhooks import WebhookSender

        await WebhookSender(store, webhook).deliver()
