"""What each kind of actor needs in order to start, on a laptop and on a cluster alike."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import yaml

from callsheet.actors import on_ray
from callsheet.models.client import ModelClient
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import ModelSpec, Settings, Webhook
from callsheet.serve import hosting
from callsheet.store.connection import Address
from callsheet.store.store import Store

if TYPE_CHECKING:
    from callsheet.models.embedder import Embedder


def cluster_offers_gpus() -> bool:
    """Also if it has none now and can add some. `ray up` leaves its config on the head to say so.

    KubeRay leaves none, so there the head's environment has CALLSHEET_GPUS=1.
    """
    if ray.cluster_resources().get("GPU") or os.environ.get("CALLSHEET_GPUS") == "1":
        return True
    file = Path.home() / "ray_bootstrap_config.yaml"
    config = (yaml.safe_load(file.read_text()) if file.exists() else None) or {}
    groups = config.get("available_node_types", {}).values()
    return any(
        each.get("resources", {}).get("GPU") and each.get("max_workers", 1) for each in groups
    )


def host_models(
    models: dict[str, ModelSpec], prefix: str, gpus: bool, shared_machine: bool
) -> dict[str, str]:
    """Deploy the hosted models, and return each one's application."""
    if not (planned := hosting.plan(models, gpus, shared_machine)):
        return {}
    from callsheet.serve.models import deploy

    names = {name: f"{prefix}{each.digest}" for name, each in planned.items()}
    deploy({names[name]: each for name, each in planned.items()})
    return names


def _client(model: ModelSpec, application: str | None) -> ModelClient:
    if application:
        from callsheet.serve.models import ServeModel

        return ServeModel(application, model.lora)
    from callsheet.models.http import HttpModel

    return HttpModel(model)


def embedder_of(settings: Settings, applications: dict[str, str]) -> "Embedder | None":
    from callsheet.models.embedder import Embedder

    model = settings.models.get(name := settings.memory.embedder or "")
    if not model or (model.hosted and name not in applications):
        return None
    return Embedder(model, _client(model, applications.get(name)))


async def _deliver(webhook: Webhook, store: Store) -> None:
    from callsheet.service.webhooks import WebhookSender

    await WebhookSender(store, webhook).keep_delivering()


@dataclass(frozen=True)
class Hiring:
    compiled: CompiledProject
    posting: on_ray.Posting
    load_tools: Callable[[Address], CompiledProject]
    applications: dict[str, str]
    shift: str | None = None

    @property
    def kinds(self) -> list[str]:
        """Runners come last, since they need the others' names."""
        memory = self.compiled.needs_governor
        return ["executor", "planner", "auditor", *["governor"] * memory, "runner"]

    def hire(self, kind: str, staff: on_ray.Staff, **placement: Any) -> tuple[str, on_ray.Handle]:
        models, webhook = self.compiled.models, self.compiled.settings.webhook
        clients = {n: partial(_client, m, self.applications.get(n)) for n, m in models.items()}
        arguments: dict[str, tuple[Any, ...]] = {
            "executor": (self.load_tools,),
            "planner": (clients,),
            "auditor": (partial(_deliver, webhook) if self.shift and webhook else None,),
            "governor": (partial(embedder_of, self.compiled.settings, self.applications),),
            "runner": (staff, self.shift),
        }
        name = (
            f"{self.compiled.settings.name}.{self.shift or 'local'}.{kind}.{secrets.token_hex(4)}"
        )
        return name, on_ray.hire(kind, name, self.posting, *arguments[kind], **placement)
