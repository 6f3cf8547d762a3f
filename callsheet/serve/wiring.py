"""What `start_actors` is given for a project: its models' clients, and the auditor's jobs."""

from collections.abc import Mapping
from functools import partial

from callsheet.actors.auditor import Auditor
from callsheet.actors.start import Clients, Job
from callsheet.models.client import ModelClient
from callsheet.roles.definition import CompiledProject, Definition
from callsheet.roles.settings import ArchiveSpec, ModelSpec, Service, Webhook
from callsheet.service.indexer import index_when_many, keep_indexing
from callsheet.store.samples import keep_sampling
from callsheet.store.store import Store


def clients_for(
    models: Mapping[str, ModelSpec], applications: Mapping[str, str] | None = None
) -> Clients:
    """Hosted models are Serve's `applications` or, without any, run in the client's process."""
    return {
        name: partial(_client, model, (applications or {}).get(name))
        for name, model in models.items()
    }


def _client(model: ModelSpec, application: str | None) -> ModelClient:
    if application:
        from callsheet.serve.models import ServeModel

        return ServeModel(application, model.lora)
    if model.hosted:
        from callsheet.models.local.inline import InlineModel

        return InlineModel(model)
    if model.has_sdk:
        from callsheet.models.providers.client import ProviderModel

        return ProviderModel(model)
    if len(model.urls) > 1:
        from callsheet.models.http.servers import ServerList

        return ServerList(model)
    from callsheet.models.http.client import HttpModel

    return HttpModel(model)


def jobs_for(compiled: CompiledProject, serving: bool) -> list[Job]:
    """Only a service keeps schedules, and sends the webhook everyone's news."""
    settings = compiled.settings
    jobs: list[Job] = [partial(_archive, settings.archive)]
    jobs.append(keep_indexing if serving else index_when_many)
    if serving:
        jobs.append(partial(keep_sampling, {n: m.servers for n, m in compiled.models.items()}))
    if serving and settings.webhook:
        jobs.append(partial(_deliver, settings.webhook))
    scheduled = (each for each in compiled.crews.values() if serving and each.crew.schedule)
    return jobs + [
        partial(_schedule, each.text, settings.service, compiled.version) for each in scheduled
    ]


async def _schedule(text: str, limits: Service, version: str | None, store: Store) -> None:
    from callsheet.service.schedules import CronJob

    if schedule := (definition := Definition.from_text(text)).crew.schedule:
        await CronJob(store, definition, schedule, limits, version).keep_running()


async def _archive(spec: ArchiveSpec, store: Store) -> None:
    await Auditor(store).keep_archiving(spec)


async def _deliver(webhook: Webhook, store: Store) -> None:
    from callsheet.service.webhooks import WebhookSender

    await WebhookSender(store, webhook).keep_delivering()
