"""Where workers come from. An executor has threads and Ray's connections, so it never forks.

It starts one plain Python, whose copy imports the tools. Workers are forked from that copy, unless
the import has started a thread or left something open. Then each worker imports the tools itself,
having been forked from a copy with just their libraries or, failing that, from the plain Python.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

import cloudpickle

from callsheet.base.errors import Unavailable
from callsheet.base.process import python_command
from callsheet.roles.definition import CompiledProject
from callsheet.tools.workers.channel import receive, send
from callsheet.tools.workers.forked import Loaded

ENTRY = "callsheet.tools.workers.forked"
"""It is on the command line of every template and worker."""


class Child(NamedTuple):
    """It lives no longer than `lifeline` is open."""

    link: socket.socket
    lifeline: int

    def close(self) -> None:
        self.link.close()
        os.close(self.lifeline)


def _fork(parent: socket.socket) -> Child:
    (ours, theirs), (watched, lifeline) = socket.socketpair(), os.pipe()
    child = Child(ours, lifeline)
    try:
        send(parent, ("fork",), [theirs.fileno(), watched])
    except OSError:
        child.close()
        raise
    finally:
        theirs.close()
        os.close(watched)
    return child


class Template:
    """Its methods block."""

    def __init__(self, load: Callable[[], CompiledProject]) -> None:
        self._load, self._lock = cloudpickle.dumps(load), threading.Lock()
        self._environment, self._folder = dict(os.environ), os.getcwd()
        self._children: list[Child] = []
        self._first: Child | None = None
        self._start()
        self._children.append(first := _fork(self._root))
        try:
            send(first.link, ("load",))
            loaded = receive(first.link)[0]
        except ConnectionError:
            loaded = Unavailable("Importing the project's tools ended the process.")
        if isinstance(loaded, Exception):
            self.close()
            raise loaded
        self.loaded: Loaded = loaded
        self._source = first.link if loaded.can_fork else None
        self._first = None if loaded.can_fork else self._children.pop()

    def _start(self) -> None:
        self._root, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_command(ENTRY, theirs.fileno(), path=sys.path, flags=["-u"]),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=self._environment,
                cwd=self._folder,
                process_group=0,
            )
        send(self._root, self._load)

    def worker(self) -> Child:
        """It says on its link when it is ready. Raises OSError."""
        with self._lock:
            child, self._first = self._first, None
            if not child and self._source:
                with contextlib.suppress(ConnectionError):  # The template has been killed.
                    child = _fork(self._source)
            child = child or _fork(self._with_libraries())
        with contextlib.suppress(ConnectionError):  # Whoever opens the link finds it closed.
            send(child.link, ("serve",))
        return child

    def _with_libraries(self) -> socket.socket:
        if self._process.poll() is not None:
            self._root.close()
            self._start()
        child, self._source = _fork(self._root), self._root
        with contextlib.suppress(ConnectionError):
            send(child.link, ("import", self.loaded.libraries, self.loaded.environment))
            if receive(child.link)[0]:
                self._children.append(child)
                self._source = child.link
                return child.link
        child.close()
        return self._root

    def close(self) -> None:
        with self._lock:
            for child in filter(None, [*self._children, self._first]):
                child.close()
            self._children, self._first = [], None
            self._root.close()
            self._process.kill()
            self._process.wait()
