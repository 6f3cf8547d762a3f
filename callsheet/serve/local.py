"""A whole Callsheet on this machine: Ray, the hosted models and the actors."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from callsheet.base.errors import Unavailable, last_line
from callsheet.models.weights import model_folder
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Choices, ModelSpec
from callsheet.serve.cluster import local_ray
from callsheet.store.connection import Address
from callsheet.store.local import Notify, state_folder

if TYPE_CHECKING:
    from callsheet.actors.on_ray import Posting

_CORES_PER_ACTOR = 4
_MAX_LOCAL_POOL = 4


@contextlib.contextmanager
def on_this_machine(
    compiled: CompiledProject, address: Address, notify: Notify
) -> Iterator[tuple[CompiledProject, "Posting"]]:
    """Ray, and the project with its models' engines chosen and their files in place."""
    if missing := [name for name in compiled.secrets if not os.environ.get(name)]:
        raise Unavailable(f"The project needs {' and '.join(missing)}. Set it, or use .env.")
    notify("Starting Ray")
    with local_ray():
        from callsheet.actors.on_ray import Posting, Surroundings

        models = {
            name: _settled(each, compiled.root, notify) for name, each in compiled.models.items()
        }
        settings = compiled.settings.model_copy(update={"models": models})
        log = state_folder(compiled.root or Path.cwd()) / "actors.log"
        surroundings = Surroundings(address, dict(os.environ), list(sys.path), os.getcwd(), log)
        yield replace(compiled, settings=settings), Posting(settings, surroundings)


def _settled(model: ModelSpec, root: Path | None, notify: Notify) -> ModelSpec:
    from callsheet.serve.hiring import cluster_offers_gpus
    from callsheet.serve.hosting import engine_of

    if not model.source:
        return model
    has_vllm = bool(model.runtime_env or importlib.util.find_spec("vllm"))
    gpus = has_vllm and cluster_offers_gpus()
    if (engine := engine_of(model, gpus)) != "vllm":
        changes = {"source": model_folder(model.source, root, notify)}
    elif not has_vllm or not (gpus or model.gpu == "cpu"):
        lack = "a GPU" if has_vllm else "vLLM (install the extra 'vllm')"
        raise Unavailable(
            f"`engine: vllm` needs {lack}. With `engine: auto` it runs here as it is."
        )
    else:
        paths = {"source": model.source, "lora": model.lora}
        folders = {key: (root or Path.cwd()) / path for key, path in paths.items() if path}
        changes = {key: str(folder) for key, folder in folders.items() if folder.is_dir()}
    return model.model_copy(update={"engine": engine, **changes})


@contextlib.contextmanager
def local_staff(
    compiled: CompiledProject, address: Address, notify: Notify
) -> Iterator[dict[str, list[Any]]]:
    """Actors by kind. They stay on this node, where the project's files and Redis are."""
    with (
        on_this_machine(compiled, address, notify) as (compiled, posting),
        contextlib.ExitStack() as hired,
    ):
        import ray

        from callsheet.serve.hiring import Hiring, host_models

        code = compiled.root or _pickled(compiled)
        if any(model.hosted for model in compiled.models.values()):
            from callsheet.serve.models import start_serve

            start_serve()
        applications = host_models(compiled.models, "model-", gpus=False, shared_machine=True)
        hiring = Hiring(
            replace(compiled, functions={}),
            posting,
            partial(load_here, code, compiled.choices),
            applications,
        )
        size = min(_MAX_LOCAL_POOL, max(1, (os.cpu_count() or 1) // _CORES_PER_ACTOR))
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        names: dict[str, list[str]] = {}
        handles: dict[str, list[Any]] = {}
        for kind in hiring.kinds:
            # One executor, so that tools share their module's state as they would in a script.
            for _ in range(1 if kind == "executor" else size):
                name, handle = hiring.hire(kind, names, num_cpus=0, label_selector=here)
                hired.callback(ray.kill, handle)
                names.setdefault(kind, []).append(name)
                handles.setdefault(kind, []).append(handle)
        try:
            ray.get([handle.pulse.remote() for each in handles.values() for handle in each])
            # A first run would otherwise always recall by words alone.
            ray.get([each.await_embedder.remote(120) for each in handles.get("governor", ())])
        except ray.exceptions.RayActorError as error:
            raise Unavailable(f"An actor did not start: {last_line(error)}") from None
        yield handles


def load_here(code: Path | bytes, choices: Choices, _: Address) -> CompiledProject:
    """`code` is a project's folder, or the pickled code of one that was defined in Python."""
    from ray import cloudpickle

    if isinstance(code, bytes):
        pickled: CompiledProject = cloudpickle.loads(code)
        return pickled
    compiled = check(read_folder(code, choices)).unwrap()
    os.chdir(compiled.workdir or os.curdir)
    return compiled


def _pickled(compiled: CompiledProject) -> bytes:
    from ray import cloudpickle

    for name, function in compiled.functions.items():
        try:
            cloudpickle.dumps(function)
        except Exception as error:  # Pickling runs the objects' own code.
            raise Unavailable(
                f"The tool '{name}' cannot be sent to its executor: {error}. Open connections "
                "inside the function, or move it into a module that can be imported."
            ) from None
    code: bytes = cloudpickle.dumps(compiled)
    return code
