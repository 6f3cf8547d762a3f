"""Running the `callsheet` command as a user does, and seeing what it leaves behind."""

import collections
import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import yaml

ROOT = Path(__file__).parent.parent
REFUND = ["refunds", "-i", "order_id=ORD-12345678", "-i", "complaint=It arrived broken"]


def copy_example(folder, model=None):
    ignore = shutil.ignore_patterns(".callsheet", "__pycache__")
    shutil.copytree(ROOT / "examples" / "support", folder, ignore=ignore, dirs_exist_ok=True)
    if model:
        settings = yaml.safe_load((folder / "callsheet.yaml").read_text())
        models = {name: dict(model) for name in settings["models"]}
        (folder / "callsheet.yaml").write_text(yaml.safe_dump(settings | {"models": models}))
    return folder


def alive(processes):
    """A zombie has ended. An orphan stays one until init gets round to it."""

    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return list(filter(is_alive, processes))


def marked(mark):
    found, children = [], collections.defaultdict(list)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark:
                found.append(process)
            else:
                children[process.ppid()].append(process)
    for process in found:
        found += children.pop(process.pid, [])
    return set(found)


class Command:
    """Its processes, however far down, are known by a mark in their environment."""

    def __init__(self, *arguments, under=(), env=None, stdin="", python=sys.executable):
        self._stdin = stdin
        self.mark = secrets.token_hex(8)
        clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.process = subprocess.Popen(
            [*under, python, "-m", "callsheet", *map(str, arguments)],
            env=clean | {"TEST_MARK": self.mark, "SPT_NOENV": "1", **(env or {})},
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def processes(self):
        return marked(self.mark)

    def finish(self):
        try:
            self.out, self.err = self.process.communicate(self._stdin or None, timeout=280)
        finally:
            self.process.kill()
        self.code = self.process.returncode
        return self

    @property
    def json(self):
        return json.loads(self.out)


def callsheet(*arguments, **options):
    return Command(*arguments, **options).finish()
