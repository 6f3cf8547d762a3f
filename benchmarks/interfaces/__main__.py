"""Times every feature through every interface, at a usual size and at ten times that.

A cell is the CPU of all the processes concerned, apart from the mock servers, less the start-up of
any command. It is out of proportion if ten times the size costs over 15 times the CPU, or if it
costs over three times what loading and running the project cost in Python, beyond a fixed cost.
"""

import argparse
import contextlib
import gc
import itertools
import logging
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from benchmarks.console import _TIME
from benchmarks.interfaces import drivers, features
from benchmarks.interfaces.cases import FEATURES, respond, write_project
from benchmarks.service import served
from callsheet import Client, Project
from tests.api_server import ApiServer
from tests.browser import chromium, sign_in
from tests.cluster import free_port
from tests.commands import ROOT
from tests.model_server import ModelServer, eventually

GROWTH, BESIDE_PYTHON = 15, 3
LOCAL = {"python": drivers.Python, "cli": drivers.CommandLine}
SERVED = {
    "http": drivers.Http,
    "cli-server": drivers.Remote,
    "completions": drivers.Completions,
    "responses": drivers.Responses,
}
COLUMNS = ("load", *LOCAL, *SERVED, "console")
# In seconds of CPU. A usual cell counts as at least the first, which is its noise. The second is
# the fixed cost: a request's, the imports that only some commands need, or drawing a page.
NOISE_AND_FIXED = dict.fromkeys(COLUMNS, (0.005, 0.1))
NOISE_AND_FIXED |= {"cli": (0.1, 0.5), "cli-server": (0.1, 0.5), "console": (0.01, 0.5)}
USERS = (f"user{number}" for number in itertools.count(1000))


@dataclass(order=True)
class Cost:
    cpu: float
    wall: float


def clocks_of(processes):
    """Linux has a clock for each process, which is finer than psutil's ticks."""
    clocks = {}
    for each in processes:
        with contextlib.suppress(OSError):
            clocks[each.pid] = time.clock_gettime(~each.pid << 3 | 2)
    return clocks


def descendants():
    return set(psutil.Process().children(recursive=True))


def drain(pipe):
    """A service logs each run, and would stand still once its pipe was full."""
    with open(pipe, "rb") as file:
        file.read()


async def thread_time():
    return time.thread_time()


class Bench:
    def __init__(self, options, stack):
        self.options, self.cells, self.start_up, self.faults = options, {}, {}, []
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.model = stack.enter_context(contextlib.closing(ModelServer()))
        self.browser = "console" in options.interfaces and stack.enter_context(chromium())
        self.playwright = psutil.Process().children()
        features.SERVERS["api"] = stack.enter_context(ApiServer()).url
        if "mcp" in options.features:
            features.SERVERS["mcp"] = stack.enter_context(mcp_server())
        self.mocks = set(psutil.Process().children()) - set(self.playwright)

    def browsers(self):
        return {each for root in self.playwright for each in (root, *root.children(recursive=True))}

    def workers(self):
        """Redis, a service, and whatever processes those or this one have started to work in."""
        return descendants() - self.mocks - self.browsers()

    def timed(self, work, processes=set):
        def now():
            commands = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            model = self.model._session.call(thread_time())
            return time.process_time() - model + commands, time.perf_counter()

        self.model.requests.clear()
        gc.collect()
        gc.freeze()  # The other features' data would slow the collector down.
        began = clocks_of(processes())
        before, result, after = now(), work(), now()
        others = sum(at - began.get(pid, 0) for pid, at in clocks_of(processes()).items())
        return result, Cost(after[0] - before[0] + others, after[1] - before[1])

    def flaw(self, name, column, scale):
        cost, (noise, fixed) = self.cells[name, column, scale].cpu, NOISE_AND_FIXED[column]
        usual, python, load = (
            self.cells.get((name, *key))
            for key in [(column, 1), ("python", scale), ("load", scale)]
        )
        if usual and cost > GROWTH * max(usual.cpu, noise):
            return f"{cost / max(usual.cpu, noise):.0f} times its usual size's CPU"
        if python and cost > BESIDE_PYTHON * (python.cpu + load.cpu) + fixed:
            return f"{cost / (python.cpu + load.cpu):.1f} times Python's CPU"
        return None

    def measure(self, name, column, scale, attempt):
        """The cheaper of two tries, if the first had to warm a process up or looks wrong."""
        key, warms_up = (name, column, scale), scale == 1 and column not in ("cli", "cli-server")
        try:
            self.cells[key] = min(attempt() for _ in range(3 if name == "smallest" else 1))
            if warms_up or self.flaw(*key):
                self.cells[key] = min(self.cells[key], attempt())
            flaw = self.flaw(*key)
        except drivers.NotOffered:
            return
        except Exception as error:
            self.cells[key], flaw = None, f"went wrong: {error!r:.900}"
        if flaw:
            self.faults.append((*key, flaw))
            print(f"{name} through {column}, at {FEATURES[name][1] * scale:,}: {flaw}", flush=True)

    def attempt(self, column, name, case, api, folder, service=None):
        def latest():
            found = api.runs(user=via.user, limit=1).runs
            return api.get(found[0].id) if found else None

        self.model.respond = partial(respond, name, case)
        about = api, folder, service, "main" if case.alone else name, next(USERS)
        via = (LOCAL | SERVED)[column](*about)
        act = partial(getattr(via, case.act[0]), *case.act[1:])
        case.prepare((drivers.Http if service else drivers.Python)(*about))
        via.last = latest()
        shown, cost = self.timed(act, self.workers)
        self.last = latest()
        case.check(shown, self.last)
        if via.commands and name == "smallest":
            self.start_up[column] = min(cost, self.start_up.get(column, cost))
            return Cost(0, 0)
        fixed = self.start_up[column] if via.commands else Cost(0, 0)
        return Cost(cost.cpu - via.commands * fixed.cpu, cost.wall - via.commands * fixed.wall)

    def locally(self, name, case, scale):
        folder = write_project(self.folder / f"{name}-{scale}", {name: case}, self.model.url)
        self.measure(name, "load", scale, lambda: self.timed(partial(Project.load, folder))[1])
        if not self.cells[name, "load", scale]:
            return
        with Project.load(folder) as project:
            project.runs()
            for column in (each for each in LOCAL if each in self.options.interfaces):
                attempt = partial(self.attempt, column, name, case, project, folder)
                self.measure(name, column, scale, attempt)

    def in_a_service(self, cases, scale):
        folder = write_project(Path(tempfile.mkdtemp(dir=self.folder)), cases, self.model.url)
        with (
            served(folder, *["--inline"] * (not self.options.ray)) as service,
            Client(service.url, service.key) as client,
        ):
            for pipe in (service.process.stdout, service.process.stderr):
                threading.Thread(target=drain, args=[os.dup(pipe.fileno())], daemon=True).start()
            page = self.browser and sign_in(self.browser.new_page(), service.url, service.key)
            for name, case in cases.items():
                self.last = None
                for column in (each for each in SERVED if each in self.options.interfaces):
                    attempt = partial(self.attempt, column, name, case, client, folder, service)
                    self.measure(name, column, scale, attempt)
                if page and self.last:
                    self.measure(name, "console", scale, partial(self.open, page, case))
            if page:
                page.close()

    def open(self, page, case):
        """The run's summary and then its steps, unless the feature has a view of its own."""
        run = f"runs/{self.last.id}"
        views = [(run, ".summary > *"), (f"{run}?tab=steps", "[role=treeitem]")]
        views = [case.view] if case.view else views
        times, cost = self.timed(
            lambda: [page.evaluate(_TIME, each) for each in views],
            lambda: descendants() - self.mocks,
        )
        page.evaluate("location.hash = '/start'")  # A run's page would go on asking the service.
        return Cost(cost.cpu, sum(times) / 1000)

    def run(self, scale):
        wanted = ((name, *FEATURES[name]) for name in self.options.features)
        cases = {name: build(name, usual * scale) for name, build, usual, _ in wanted}
        if scale > 1:
            del cases["smallest"]
        for name, case in cases.items():
            self.locally(name, case, scale)
        if SERVED.keys() & self.options.interfaces:
            groups = [{name: case for name, case in cases.items() if not case.alone}]
            groups += [{name: case} for name, case in cases.items() if case.alone]
            for group in filter(None, groups):
                self.in_a_service(group, scale)

    def text_of(self, name, column):
        if (name, column, 1) not in self.cells:
            return "n/a"
        usual, large = (self.cells.get((name, column, scale)) for scale in (1, 10))
        figures = [usual and usual.cpu, large and large.cpu, large and large.wall]
        shown = ["-" if each is None else f"{max(0, each) * 1000:.0f}" for each in figures]
        return "{} {} ({})".format(*shown) + "!" * any(f[:2] == (name, column) for f in self.faults)

    def show(self):
        print("CPU in ms at the usual size and at ten times that (and the latter's wall time)")
        columns = [each for each in COLUMNS if each in ("load", *self.options.interfaces)]
        rows = [["feature", "usual size", *columns]]
        for name in self.options.features:
            size = "{} {}".format(*FEATURES[name][1:])
            rows.append([name, size, *(self.text_of(name, each) for each in columns)])
        widths = [max(map(len, each)) for each in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
        for column, cost in self.start_up.items():
            print(f"Start-up of {column}: {cost.cpu * 1000:.0f} ms ({cost.wall * 1000:.0f})")


@contextlib.contextmanager
def mcp_server():
    command = [sys.executable, ROOT / "tests" / "mcp_server.py", str(port := free_port())]
    with subprocess.Popen(command) as process:
        try:
            eventually(psutil.Process(process.pid).net_connections, seconds=60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--interfaces", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--ray", action="store_true", help="Serve on Ray, in place of inline.")
    options = parser.parse_args()
    options.features = list(dict.fromkeys(["smallest", *options.features]))
    options.interfaces = {*options.interfaces, *["http"] * ("console" in options.interfaces)}
    logging.getLogger("callsheet").setLevel(logging.ERROR)
    with contextlib.ExitStack() as stack:
        bench = Bench(options, stack)
        stack.callback(bench.show)  # Also what it has so far, if it is interrupted.
        bench.run(1)
        bench.run(10)
    print(f"{len(bench.faults)} of {len(bench.cells)} cells are wrong or out of proportion.")
    sys.exit(bool(bench.faults))


if __name__ == "__main__":
    main()
