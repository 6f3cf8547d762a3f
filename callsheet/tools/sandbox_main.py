"""The inside of an isolated tool's sandbox. See `isolated.py`."""

import asyncio
import inspect
import os
import pickle
import resource
import sys
from pathlib import Path

from pydantic_core import to_json

from callsheet.tools.base import SANDBOX_BYTES
from callsheet.tools.reports import report_of, report_of_error
from callsheet.tools.returns import result_of

STARTED = b"started\n"
"""Comes before the report. Without it, the tool has not run."""
_MAX_PROCESSES = 64


def main() -> None:
    function, arguments, writes = pickle.load(sys.stdin.buffer)
    # The limit is for the tool's work, on top of what its imports have taken.
    taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + SANDBOX_BYTES, taken + SANDBOX_BYTES))
    resource.setrlimit(resource.RLIMIT_NPROC, (_MAX_PROCESSES, _MAX_PROCESSES))
    report = os.fdopen(os.dup(1), "wb")
    for stream in (1, 2):  # What the tool prints must not pass for its report.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    report.write(STARTED)
    report.flush()
    try:
        result = function(**arguments)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
        told = to_json(report_of(result_of(result, writes)))
    except Exception as error:
        told = to_json(report_of_error(error))
    report.write(told)
    report.flush()
    os._exit(0)
