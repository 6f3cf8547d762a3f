"""The developer's half of `callsheet deploy`: pack the project and hand it to a cluster."""

import contextlib
import logging
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import ray
from dotenv import dotenv_values

from callsheet.base.errors import Unavailable, last_line
from callsheet.roles.definition import CompiledProject
from callsheet.serve import bundle
from callsheet.serve.install import (
    BUNDLE_FILE,
    REQUEST_FILE,
    RESULT_MARK,
    DeployRequest,
    DeployResult,
    install_on_head,
)
from callsheet.serve.release import Release
from callsheet.service.local import local_person


def deploy(
    compiled: CompiledProject,
    root: Path,
    address: str,
    host: str,
    port: int,
    admin_key: str,
    force: bool = False,
) -> DeployResult:
    files = bundle.pack(root, compiled)
    release = Release.of(
        compiled,
        host=host,
        port=port,
        bundle=bundle.name_of(files),
        requirements=bundle.requirements(root),
    )
    expected = [
        name
        for name in dotenv_values(root / ".env", encoding="utf-8-sig")
        if not name.startswith(("CALLSHEET_", "RAY_"))
    ]
    request = DeployRequest(
        release=release,
        version=version("callsheet"),
        admin_key=admin_key,
        expected=expected,
        by=local_person(),
        force=force,
    )
    send = _as_job if address.startswith(("http://", "https://")) else _directly
    try:
        told = send(address, request.model_dump_json(exclude_unset=True), files)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise Unavailable(f"The cluster at {address} did not take it: {last_line(error)}") from None
    result = DeployResult.model_validate_json(told)
    if result.error:
        raise Unavailable(result.error)
    return result


def _directly(address: str, request: str, files: bytes) -> str:
    with (
        contextlib.redirect_stdout(sys.stderr),  # Ray prints that a model has no node yet.
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR),
    ):
        return install_on_head(request, files)


def _as_job(address: str, request: str, files: bytes) -> str:
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
    client = JobSubmissionClient(address)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, REQUEST_FILE).write_text(request)
        Path(folder, BUNDLE_FILE).write_bytes(files)
        job = client.submit_job(
            entrypoint="python -c 'from callsheet.serve.install import main; main()'",
            runtime_env={"working_dir": folder},
        )
    while not client.get_job_status(job).is_terminal():
        time.sleep(0.5)
    log = client.get_job_logs(job)
    if RESULT_MARK not in log:
        raise RuntimeError(log)
    return log.rpartition(RESULT_MARK)[2].splitlines()[0]
