"""A real Prometheus on loopback, with the project's alert rules."""

import contextlib
import shutil
import subprocess

import requests
import yaml

from tests.cluster import free_port
from tests.commands import ROOT

PRESENT = shutil.which("prometheus") and shutil.which("promtool")


@contextlib.contextmanager
def prometheus(folder, url, key):
    """Yields a function that gives a query's value, summed, or None."""
    job = {
        "job_name": "callsheet",
        "authorization": {"credentials": key},
        "static_configs": [{"targets": [url.removeprefix("http://")]}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "deploy/alerts.yml")],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        with contextlib.suppress(requests.ConnectionError):
            reply = requests.get(
                f"http://{address}/api/v1/query", {"query": expression}, timeout=10
            )
            assert reply.status_code in (200, 503), reply.text
            found = reply.ok and reply.json()["data"]["result"]
            return sum(float(each["value"][1]) for each in found) if found else None

    with subprocess.Popen(
        ["prometheus", *options], cwd=folder, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield query
        finally:
            process.kill()
