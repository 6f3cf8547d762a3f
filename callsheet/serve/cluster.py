"""A private Ray cluster on this machine: on loopback, behind a token, and telling no one."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps Ray on loopback.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Or `uv run` has Ray upload the folder, .env too.
    "RAY_worker_niceness": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
# Nothing reads this cluster's own metrics, and with one node there is little to keep track of.
_LOW_OVERHEAD = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "10000",
    "RAY_raylet_report_resources_period_milliseconds": "500",
    "RAY_ray_events_report_interval_ms": "0",
    "RAY_debug_dump_period_milliseconds": "0",
    "RAY_report_worker_backlog_interval_ms": "10000",
    "RAY_io_context_monitor_probe_interval_ms": "10000",
    "RAY_local_fs_monitor_interval_ms": "2000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
    "RAY_kill_idle_workers_interval_ms": "1000",
    "RAY_object_manager_timer_freq_ms": "1000",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.25",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",  # The node's statistics, for a dashboard.
}
_UNUSED = ("start_monitor", "start_log_monitor", "start_api_server")
_OBJECT_STORE_BYTES = 256 * 2**20

# Linux ends Ray's processes when the thread that started them ends, so it is one that stays.
_starter = ThreadPoolExecutor(1, thread_name_prefix="callsheet-ray")
_lock = threading.Lock()
_running = contextlib.ExitStack()
_users = 0


def prepare_environment() -> None:
    """Ray reads these when it is imported, so call this first."""
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        os.environ.update(_LOW_OVERHEAD | dict(os.environ) | _ENVIRONMENT)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextlib.contextmanager
def local_ray() -> Iterator[None]:
    """Ray, for as long as anyone in this process needs it. One already connected is used as is."""
    global _users
    prepare_environment()
    import ray

    try:
        with _lock:
            _users += 1
            if not ray.is_initialized():
                on_term = signal.getsignal(signal.SIGTERM)
                starting = _starter.submit(_running.enter_context, _own_cluster())
                try:
                    starting.result()
                finally:
                    starting.exception()  # After Ctrl-C, let it come up so that it can be stopped.
                    if threading.current_thread() is threading.main_thread():
                        signal.signal(signal.SIGTERM, on_term)  # Ray's own reports it as a crash.
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _running.close()


@contextlib.contextmanager
def _own_cluster() -> Iterator[None]:
    import ray
    from ray._private import node, ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # If Ray was imported before the variable was set.
    # `ray.init` has no way to leave these out. They take 3 CPU-seconds to start, and 170 MB.
    left_out: dict[str, Any] = dict.fromkeys(_UNUSED, lambda *_, **__: None)
    home = Path(tempfile.mkdtemp(prefix="callsheet-", dir="/tmp"))  # Socket paths must be short.
    others = set(psutil.Process().children())
    ours: set[psutil.Process] = set()
    try:
        with _as_home(home), mock.patch.multiple(node.Node, **left_out):
            try:
                ray.init(
                    address="local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    _temp_dir=str(home),
                )
            finally:
                ours = set(psutil.Process().children()) - others
        yield
    finally:
        for process in list(ours):
            with contextlib.suppress(psutil.NoSuchProcess):
                ours.update(process.children(recursive=True))
        if serve_context := sys.modules.get("ray.serve.context"):
            serve_context._set_global_client(None)
        ray.shutdown()
        _end(ours)
        shutil.rmtree(home, ignore_errors=True)


@contextlib.contextmanager
def _as_home(folder: Path) -> Iterator[None]:
    """Without this file in its home, Ray's head asks cloud metadata addresses where it runs."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    real = str(Path.home())
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = real


def _end(processes: set[psutil.Process]) -> None:
    """Ray's workers follow their node in their own time, and what tools started never does."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=3)
