"""The inside of a template: it imports what it is told to, and forks copies that do the same."""

import asyncio
import contextlib
import faulthandler
import fcntl
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, NoReturn

import psutil

from callsheet.base.errors import ProjectError, Unavailable, last_line
from callsheet.base.process import collect_seldom
from callsheet.roles.definition import CompiledProject
from callsheet.tools.toolbox import Toolbox, is_python
from callsheet.tools.workers.channel import receive, send
from callsheet.tools.workers.worker import Worker


class Loaded(NamedTuple):
    """The project without its Python, and what importing that did to the process."""

    compiled: CompiledProject
    python: set[str]
    folder: str
    environment: dict[str, str]
    libraries: list[str]
    can_fork: bool


class _Process:
    def __init__(self, link: socket.socket, load: Callable[[], CompiledProject]) -> None:
        self._link, self._load = link, load
        self._lifeline: int | None = None
        self._toolbox: Toolbox | None = None

    def run(self) -> None:
        """A forked copy goes on in this loop, with its own link, until it is told to serve."""
        while True:
            (order, *details), descriptors = receive(self._link)
            if order == "fork":
                self._fork(*descriptors)
            elif order == "import":
                send(self._link, self._import(*details))
            elif order == "load":
                send(self._link, self._describe())
            else:
                return self._serve()

    def _fork(self, link: int, lifeline: int) -> None:
        gc.freeze()  # Or the collector would write to every shared page.
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        try:
            is_child = os.fork() == 0
        except OSError:  # The executor finds the link closed.
            is_child = False
        if not is_child:
            os.close(link)
            os.close(lifeline)
            return
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._link.close()
        if self._lifeline is not None:
            os.close(self._lifeline)
        for each in (link, lifeline):
            os.set_inheritable(each, False)
        self._link, self._lifeline = socket.socket(fileno=link), lifeline
        _end_with(lifeline)

    def _import(self, libraries: list[str], environment: dict[str, str]) -> bool:
        before = _held()
        os.environ.update(environment)
        for name in libraries:
            with contextlib.suppress(Exception):  # The project's own import will meet it again.
                importlib.import_module(name)
        return _can_fork(before)

    def _describe(self) -> Loaded | Exception:
        before, known = _held(), set(sys.modules)
        try:
            compiled = self._load_tools()
        except Exception as error:
            return error if isinstance(error, ProjectError) else Unavailable(last_line(error))
        remote = {name: code for name, code in compiled.functions.items() if not is_python(code)}
        modules = sys.modules.copy().items()
        files = {name: getattr(each, "__dict__", {}).get("__file__") for name, each in modules}
        return Loaded(
            replace(compiled, functions=remote),
            compiled.functions.keys() - remote.keys(),
            os.getcwd(),
            dict(os.environ),
            [n for n, file in files.items() if n not in known and "-packages/" in str(file)],
            _can_fork(before),
        )

    def _load_tools(self) -> CompiledProject:
        compiled = self._load()
        python = {name: code for name, code in compiled.functions.items() if is_python(code)}
        self._toolbox = Toolbox(replace(compiled, functions=python))
        return compiled

    def _serve(self) -> None:
        if not self._toolbox:
            self._load_tools()
        assert self._toolbox
        with contextlib.suppress(OSError):  # If the kernel has to end a process, it is a worker.
            Path("/proc/self/oom_score_adj").write_text("1000")
        # A tool's own fork must not keep the link open, which would hide this process's death.
        os.register_at_fork(after_in_child=self._let_go_of_the_link)
        collect_seldom()
        asyncio.new_event_loop().run_until_complete(Worker(self._toolbox).serve(self._link))

    def _let_go_of_the_link(self) -> None:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), self._link.fileno(), inheritable=False)


def _end_with(lifeline: int) -> None:
    """The kernel kills this process and its children as the executor's end of the pipe closes.

    So no write outlives its executor, even one that holds the GIL. Elsewhere than on Linux, a
    worker ends once it sees its link closed.
    """
    os.setpgid(0, 0)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _held() -> tuple[int, int]:
    """How many threads and descriptors this process has."""
    process = psutil.Process()
    return max(process.num_threads(), threading.active_count()), process.num_fds()


def _can_fork(before: tuple[int, int]) -> bool:
    """A copy would lack the threads, and would share the connections and files with its siblings.

    A trial comes first, since libraries such as OpenBLAS stop their threads for a fork.
    """
    if threading.active_count() > 1:
        return False
    if not (child := os.fork()):
        os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    return all(now <= then for now, then in zip(_held(), before, strict=True))


def main(descriptor: int) -> NoReturn:
    faulthandler.enable()
    os.set_inheritable(descriptor, False)
    link = socket.socket(fileno=descriptor)
    try:
        load = receive(link)[0]  # Unpickling it may import, so that is left to whoever loads.
        _Process(link, lambda: pickle.loads(load)()).run()
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(0)
