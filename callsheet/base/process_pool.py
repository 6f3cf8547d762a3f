"""Processes for Callsheet's own heavy functions. Each ends when it has been idle a while."""

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from callsheet.base.process import python_command

_IDLE_SECONDS = 60
_NICENESS = 5
_idle: list[subprocess.Popen[bytes]] = []


class ProcessLost(ValueError):
    """Its input has crashed it, or has taken more memory than there was."""


def call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Blocks. The function has no effects, so after a lost worker it can be called again."""
    request = pickle.dumps((function, args))
    for take in (_idle.pop, _start):  # There may be no idle one, or it may just have ended.
        with contextlib.suppress(IndexError, OSError, EOFError, ValueError, pickle.PickleError):
            worker = take()
            assert worker.stdin
            assert worker.stdout
            worker.stdin.write(request)
            worker.stdin.flush()
            returned, value = pickle.load(worker.stdout)
            _idle.append(worker)
            break
    else:
        raise ProcessLost("The process that worked on it has stopped.")
    if not returned:
        raise value
    return value


def _start() -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    worker = subprocess.Popen(python_command(__name__), stdin=pipe, stdout=pipe)
    threading.Thread(target=_reap, args=[worker], daemon=True).start()
    return worker


def _reap(worker: subprocess.Popen[bytes]) -> None:
    worker.wait()
    with contextlib.suppress(ValueError):
        _idle.remove(worker)
    with contextlib.suppress(OSError), worker:  # That closes its pipes.
        pass


def main() -> None:
    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends with its parent, whose pipe closes.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library may print.
    with contextlib.suppress(EOFError, BrokenPipeError):
        while select.select([0], [], [], _IDLE_SECONDS)[0]:
            function, args = pickle.load(sys.stdin.buffer)
            try:
                reply = pickle.dumps((True, function(*args)))
            except Exception as error:
                reply = pickle.dumps((False, error))
            replies.write(reply)
            replies.flush()
            del args, reply
    os._exit(0)
