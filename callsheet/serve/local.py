"""A project on this machine: its models' files, and Ray if it is to run on that."""

import contextlib
import importlib.util
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from callsheet.actors.start import LoadTools
from callsheet.base.errors import Unavailable
from callsheet.models.local.weights import model_folder
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.roles.definition import CompiledProject
from callsheet.roles.settings import Choices, ModelSpec
from callsheet.serve.hosting import engine_of
from callsheet.store.local import Notify, state_folder
from callsheet.store.redis.connection import Address

if TYPE_CHECKING:
    from callsheet.actors.on_ray import WorkerConfig


def require_secrets(compiled: CompiledProject) -> None:
    if missing := [name for name in compiled.secrets if not os.environ.get(name)]:
        raise Unavailable(f"The project needs {' and '.join(missing)}. Set it, or use .env.")


def start_ray(notify: Notify) -> contextlib.AbstractContextManager[None]:
    from callsheet.serve.cluster import local_ray

    notify("Starting Ray")
    return local_ray()


def worker_config(compiled: CompiledProject, address: Address) -> "WorkerConfig":
    from callsheet.actors.on_ray import ParentProcess, WorkerConfig

    log = state_folder(compiled.root or Path.cwd()) / "actors.log"
    parent = ParentProcess(address, dict(os.environ), list(sys.path), os.getcwd(), log)
    return WorkerConfig(compiled.settings, parent)


def with_local_models(compiled: CompiledProject, notify: Notify, ray: bool) -> CompiledProject:
    """The project with its models' engines chosen and their files in place."""
    models = {
        name: _located(each, compiled.root, notify, ray) for name, each in compiled.models.items()
    }
    return replace(compiled, settings=compiled.settings.model_copy(update={"models": models}))


def _located(model: ModelSpec, root: Path | None, notify: Notify, ray: bool) -> ModelSpec:
    if not model.source:
        return model
    has_vllm, gpus = bool(model.runtime_env or importlib.util.find_spec("vllm")), False
    if not ray and (model.engine == "vllm" or model.lora):
        raise Unavailable(
            f"The model '{model.source}' needs vLLM, which runs only on Ray. "
            "Give the project `ray=True`, or leave out --inline."
        )
    if ray and has_vllm:
        from callsheet.serve.models import cluster_offers_gpus

        gpus = cluster_offers_gpus()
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


def host_local_models(compiled: CompiledProject) -> dict[str, str]:
    """On Ray. Returns each hosted model's application."""
    if not any(model.hosted for model in compiled.models.values()):
        return {}
    from callsheet.serve.models import host_models, start_serve

    start_serve()
    return host_models(compiled.models, "model-", gpus=False, shared_machine=True)


def tool_loader(compiled: CompiledProject) -> LoadTools:
    """For an executor in another process on this machine."""
    return partial(load_here, compiled.root or _pickled(compiled), compiled.choices)


def load_here(code: Path | bytes, choices: Choices, _: Address) -> CompiledProject:
    """`code` is a project's folder, or the pickled code of one that was defined in Python."""
    if isinstance(code, bytes):
        return _unpickled(code)
    compiled = check(read_folder(code, choices)).unwrap()
    os.chdir(compiled.workdir or os.curdir)
    return compiled


def _unpickled(code: bytes) -> CompiledProject:
    import ray

    try:
        compiled: CompiledProject = ray.cloudpickle.loads(code)
    except ray.exceptions.RaySystemError:
        # A tool holds an actor's handle or an object's reference.
        ray.init(address=os.environ["RAY_ADDRESS"], log_to_driver=False)
        compiled = ray.cloudpickle.loads(code)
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
