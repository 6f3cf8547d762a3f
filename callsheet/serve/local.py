"""A whole Callsheet on this machine: Redis, Ray, the hosted models and the actors."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from callsheet.contracts.errors import Unavailable, mask_secrets
from callsheet.models.client import ModelClient
from callsheet.models.weights import model_folder
from callsheet.roles.definition import Blueprint
from callsheet.roles.settings import ModelSpec
from callsheet.serve.cluster import local_ray
from callsheet.store.connection import Address
from callsheet.store.local import Notify, state_folder

_CORES_PER_ACTOR = 4
_MAX_LOCAL_POOL = 4


@dataclass(frozen=True)
class Staff:
    runners: list[Any]
    executors: list[Any]


def models_in_use(blueprint: Blueprint) -> dict[str, ModelSpec]:
    used = {name for crew in blueprint.crews.values() for name in crew.models}
    models = {name: each for name, each in blueprint.settings.models.items() if name in used}
    for name, model in models.items():
        if model.api_key_env and not os.environ.get(model.api_key_env):
            raise Unavailable(f"The model '{name}' needs {model.api_key_env}. Set it, or use .env.")
    return models


@contextlib.contextmanager
def local_staff(
    blueprint: Blueprint, address: Address, home: Path, notify: Notify
) -> Iterator[Staff]:
    models = models_in_use(blueprint)
    folders = {
        n: model_folder(m.source, blueprint.root, notify) for n, m in models.items() if m.source
    }
    notify("Starting Ray")
    with local_ray(), contextlib.ExitStack() as hired:
        import ray

        from callsheet.actors import on_ray

        log = state_folder(home) / "actors.log"
        surroundings = on_ray.Surroundings(dict(os.environ), list(sys.path), os.getcwd(), log)
        posting = on_ray.Posting(address, surroundings)
        size = min(_MAX_LOCAL_POOL, max(1, (os.cpu_count() or 1) // _CORES_PER_ACTOR))
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}

        def pool(kind: Any, *arguments: Any, count: int = size) -> dict[str, Any]:
            members = dict(
                on_ray.hire(kind, posting, *arguments, label_selector=here) for _ in range(count)
            )
            for handle in members.values():
                hired.callback(ray.kill, handle)
            return members

        # One executor, so that tools share their module's state as they would in a script.
        code = blueprint.root or _pickled(blueprint)
        staff = {
            "executor": pool(on_ray.ToolExecutorActor, code, count=1),
            "auditor": pool(on_ray.AuditorActor),
        }
        if any(crew.crew.memory for crew in blueprint.crews.values()):
            staff["governor"] = pool(on_ray.MemoryGovernorActor)
        staff["planner"] = pool(on_ray.PlannerActor, models, _clients(models, folders))
        runners = pool(on_ray.RunnerActor, {kind: list(each) for kind, each in staff.items()})
        everyone = [handle for each in (*staff.values(), runners) for handle in each.values()]
        try:
            ray.get([handle.load.remote() for handle in everyone])
        except ray.exceptions.RayActorError as error:
            reason = mask_secrets(str(error).strip().splitlines()[-1])
            raise Unavailable(f"An actor did not start: {reason}") from None
        yield Staff(list(runners.values()), list(staff["executor"].values()))


def _clients(
    models: dict[str, ModelSpec], folders: dict[str, str]
) -> dict[str, Callable[[], ModelClient]]:
    from callsheet.models.http import HttpModel

    clients: dict[str, Callable[[], ModelClient]] = {
        name: partial(HttpModel, model) for name, model in models.items() if not model.hosted
    }
    if folders:
        from callsheet.serve.models import ServeModel, application_name, deploy

        names = {name: application_name(models[name], folder) for name, folder in folders.items()}
        deploy({names[name]: (models[name], folder) for name, folder in folders.items()})
        clients |= {name: partial(ServeModel, application) for name, application in names.items()}
    return clients


def _pickled(blueprint: Blueprint) -> bytes:
    from ray import cloudpickle

    for name, function in blueprint.functions.items():
        try:
            cloudpickle.dumps(function)
        except Exception as error:  # Pickling runs the objects' own code.
            raise Unavailable(
                f"The tool '{name}' cannot be sent to its executor: {error}. Open connections "
                "inside the function, or move it into a module that can be imported."
            ) from None
    code: bytes = cloudpickle.dumps(blueprint)
    return code
