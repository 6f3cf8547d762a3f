"""Seconds from `callsheet run` to its first call of a `url` model."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.mock_model import mock_model
from benchmarks.workload import told_by_mock, write_project
from tests.commands import callsheet


def once(model):
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), {"url": f"{model}/v1", "name": "mock"})
        began = time.time()
        done = callsheet("run", folder, "-i", "topic=t")
        assert done.code == 0, done.err
        return told_by_mock(model, "calls")[0]["at"] - began


if __name__ == "__main__":
    with mock_model(0, 0) as (url, _):
        seconds = [once(url) for _ in range(5)]
    print(f"Median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s")
