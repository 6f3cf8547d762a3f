"""Whether a version's models can serve: each that is new to the service has to answer a call."""

import asyncio
from collections.abc import Callable, Mapping

from callsheet.base.errors import Unavailable
from callsheet.base.values import JsonObject
from callsheet.contracts.scheduling import BUSY
from callsheet.models.client import ModelClient, ModelError
from callsheet.models.embedder import Embedder
from callsheet.models.prompts.wire import model_settings, token_limit
from callsheet.roles.settings import ModelSpec
from callsheet.serve.wiring import clients_for

_TRIES = 3


def changed(models: Mapping[str, ModelSpec], before: Mapping[str, ModelSpec]) -> list[str]:
    """The others are left alone: an outage of theirs must not stop the deploy that mends it."""
    known = [each.model_dump(exclude={"fallback"}) for each in before.values()]
    return [n for n, each in models.items() if each.model_dump(exclude={"fallback"}) not in known]


async def require_answers(
    models: Mapping[str, ModelSpec], applications: Mapping[str, str] | None = None
) -> None:
    """Waits for hosted ones to load, also from zero replicas. Raises Unavailable."""
    try:
        async with asyncio.TaskGroup() as group:
            for name, model in models.items():
                group.create_task(_require_answer(name, model, applications))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _require_answer(
    name: str, model: ModelSpec, applications: Mapping[str, str] | None
) -> None:
    """Of several servers, some may be down. None may refuse."""
    servers = [model.model_copy(update={"url": [url]}) for url in model.urls]
    each_one = servers if len(servers) > 1 else [model]
    errors = await asyncio.gather(
        *(_ask(name, each, clients_for({name: each}, applications)[name]) for each in each_one)
    )
    refusal = next((each for each in errors if each and each.retry_after is None), None)
    if error := refusal or (errors[0] if all(errors) else None):
        said = error.problem.message
        detail = "" if error.detail in said or "HTTP" in said else error.detail
        raise Unavailable(f"The model '{name}' cannot serve. {said} {detail}".strip())


async def _ask(name: str, model: ModelSpec, make: Callable[[], ModelClient]) -> ModelError | None:
    client, error = make(), None
    try:
        for attempt in range(_TRIES):
            await asyncio.sleep(attempt)
            try:
                await _call(name, model, client)
                return None
            except ModelError as failed:
                if failed.problem.code == BUSY:  # It knows the name and the key.
                    return None
                if (error := failed).retry_after is None:
                    break
        return error
    finally:
        await client.close()


async def _call(name: str, model: ModelSpec, client: ModelClient) -> None:
    while not await client.ready():  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    if model.engine == "embedding":
        await Embedder(model, client).embed(["OK"])
        return
    body: JsonObject = {"messages": [{"role": "user", "content": "Say OK."}]}
    body |= model_settings(model, name)
    if model.hosted:  # A provider may refuse a limit that leaves no room to reason.
        body[token_limit(model)] = 1
    try:
        async with asyncio.timeout(model.timeout):
            reply = await client.complete(body, "")
    except TimeoutError:
        raise ModelError("timeout", f"It did not reply in {model.timeout:g} s.", 0) from None
    if not (isinstance(reply, dict) and reply.get("choices")):
        raise ModelError("model_error", "Its server's answer is no chat completion.", 0)
