"""The cluster's half of `callsheet deploy`. Run as a Ray job, it reads its request from files."""

import asyncio
import os
from importlib.metadata import version
from pathlib import Path

import ray

from callsheet.actors.on_ray import WorkerConfig
from callsheet.base.errors import CallsheetError, Unavailable, last_line
from callsheet.base.values import Frozen
from callsheet.serve import bundle
from callsheet.serve.pools import HEAD, JOB_CONFIG, ask_each_node
from callsheet.serve.release import Release
from callsheet.serve.service import launch
from callsheet.serve.supervisor import require_shared_archive

# The cluster may have another release of Callsheet, which has to be able to say so.
REQUEST_FILE, BUNDLE_FILE, RESULT_MARK = "order.json", "project.bundle", "callsheet-receipt "
_STORE = ["CALLSHEET_REDIS_URL", "CALLSHEET_CHAIN_KEY"]


class DeployRequest(Frozen):
    """No secret is here: `admin_key` is a hash, and `expected` the names in the project's .env."""

    release: Release
    version: str
    admin_key: str
    expected: list[str]
    by: str
    force: bool


class DeployResult(Frozen):
    error: str | None = None
    version: str = ""
    warnings: list[str] = []
    made_admin_key: bool = False


def _check_nodes(request: DeployRequest) -> list[str]:
    required = [*_STORE, *request.release.compiled.secrets]
    names, warnings = [*required, *request.expected], []
    for node, absent in ask_each_node(lambda: [x for x in names if not os.environ.get(x)]):
        name = "The head" if HEAD in node["Resources"] else f"The node {node['NodeManagerAddress']}"
        if lacking := [each for each in required if each in absent]:
            raise Unavailable(f"{name} lacks {', '.join(lacking)}. Set that where Ray is started.")
        if absent:
            warnings.append(f"{name} lacks {', '.join(absent)}, and .env is never shipped.")
    return warnings


async def _start(request: DeployRequest, files: bytes) -> tuple[str, bool]:
    async with WorkerConfig(request.release.settings).set_up(patience=0) as store:
        await store.require_durable()
        await store.require_own_key()
        await store.require_own_project(request.release.settings)
        await asyncio.to_thread(require_shared_archive, store)
        release = await request.release.begin(store, request.by, force=request.force)
        await asyncio.to_thread(bundle.put, store.address, files)
        await launch(store, release, WorkerConfig(release.settings))
        return release.version, await store.api_keys.ensure_admin(request.admin_key)


def install(request_json: str, files: bytes) -> str:
    """Runs on a node of the cluster. JSON both ways, since the two ends may differ in version."""
    try:
        request = DeployRequest.model_validate_json(request_json)
        if request.version != (own := version("callsheet")):
            raise Unavailable(f"The cluster has Callsheet {own}, and this is {request.version}.")
        warnings = _check_nodes(request)
        deployed, made = asyncio.run(_start(request, files))
        result = DeployResult(version=deployed, warnings=warnings, made_admin_key=made)
    except CallsheetError as error:
        result = DeployResult(error=str(error))
    except ray.exceptions.RayError as error:
        result = DeployResult(error=last_line(error))
    return result.model_dump_json()


def install_on_head(request_json: str, files: bytes) -> str:
    on_head = ray.remote(num_cpus=0, max_retries=0, resources={HEAD: 0.001})(install)
    return str(ray.get(on_head.remote(request_json, files)))


def main() -> None:
    # Serve's actors would inherit this job's environment, and keep its folder for ever.
    os.environ.pop(JOB_CONFIG, None)
    request, files = Path(REQUEST_FILE).read_text(), Path(BUNDLE_FILE).read_bytes()
    os.chdir("/")
    ray.init(address="auto", log_to_driver=False)
    print(RESULT_MARK + install_on_head(request, files))
