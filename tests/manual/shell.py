"""Typing a page's commands as its reader would, and comparing what they print with the page."""

import contextlib
import multiprocessing
import os
import re
import shlex

from typer.testing import CliRunner

from callsheet.cli.main import app
from tests.cluster import free_port
from tests.manual import process
from tests.model_server import eventually

# Commands are forked from a process that has done their imports, which is most of their time.
_FORKS = multiprocessing.get_context("forkserver")
_PARTS = ("api.project", "api.local", "cli.connect", "cli.following", "cli.serving", "serve.inline")
_LIBRARIES = ("pytest", "rich.console", "sqlalchemy")
_FORKS.set_forkserver_preload([process.__name__, *_LIBRARIES, *(f"callsheet.{n}" for n in _PARTS)])
_RUN_ID = re.compile(r"\b[0-9a-f]{21}\b")
_ENVIRONMENT = {
    "OPENAI_API_KEY": "unused",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
    "PYTEST_ADDOPTS": "",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


class Shell:
    """The page's ports and its runs' ids stand for real ones, and `...` for any text."""

    def __init__(self, home, replies):
        self._home, self._replies, self._said = home, replies, home / "said"
        self._folder, self._environment = home / "example", os.environ | _ENVIRONMENT
        self._environment["XDG_DATA_HOME"] = str(home / "data")
        self._started, self._reloading = [], None
        self._folder.mkdir()
        self._said.touch()
        self._real = {port: str(free_port()) for port in ("8000", "6379")}

    @property
    def replies_used(self):
        return self._said.stat().st_size

    def _translated(self, text):
        return re.sub(r"\w+", lambda word: self._real.get(word[0], word[0]), text)

    def write(self, name, text):
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(self._folder / name, "a") as file:
            file.write(self._translated(text))
        if log := self._reloading:
            eventually(lambda: "Reloaded" in log.read_text(), 60)

    def type(self, command, shown):
        command, shown = self._translated(command), self._translated(shown)
        if exported := re.fullmatch(r"export (\w+)=\$\((.*)\)", command):
            self._environment[exported[1]] = self._finish(exported[2]).strip()
        elif exported := re.fullmatch(r"export (\w+)=(\S+)", command):
            self._environment[exported[1]] = exported[2]
        elif folder := re.fullmatch(r"cd (\S+)", command):
            self._folder /= folder[1]
        elif command.endswith(" &"):
            child, log = self._start(command.removesuffix(" &"))
            eventually(lambda: self._fits(shown, log.read_text()) or not child.is_alive(), 60)
            assert child.is_alive(), _told(command, log)
            if "--reload" in command:
                self._reloading = log
        else:
            printed = self._on_ray(command) if starts_ray(command) else self._finish(command)
            assert self._fits(shown, printed), f"$ {command}\n{printed}\nThe page shows:\n{shown}"

    def _fits(self, shown, printed):
        ids = [each for each in _RUN_ID.findall(shown) if each not in self._real.values()]
        self._real |= dict(zip(ids, _RUN_ID.findall(printed), strict=False))
        parts = self._translated(shown).strip().split("...")
        return re.fullmatch(".*".join(map(re.escape, parts)), printed.strip(), re.S)

    def _words(self, command):
        command = re.sub(r"\$(\w+)", lambda name: self._environment[name[1]], command)
        return shlex.split(command.removesuffix("< /dev/null"), comments=True)

    def _on_ray(self, command):
        """In this process, which has the tests' cluster. Its models are not scripted."""
        with contextlib.chdir(self._folder):
            done = CliRunner().invoke(app, self._words(command)[1:], catch_exceptions=False)
        assert done.exit_code == _exit_code(done.stdout), f"$ {command}\n{done.output}"
        return done.stdout

    def _start(self, command):
        words = self._words(command)
        if words[:2] == ["callsheet", "serve"]:
            words += ["--port", self._real["8000"]]
        (log := self._home / f"{len(self._started)}.out").touch()
        arguments = words, self._folder, self._environment, log, self._replies, self._said
        child = _FORKS.Process(target=process.run, args=arguments)
        child.start()
        self._started.append(child)
        return child, log

    def _finish(self, command):
        child, log = self._start(command)
        child.join(120)
        assert child.exitcode == _exit_code(log.read_text()), _told(command, log)
        return log.read_text()

    def close(self):
        for child in reversed(self._started):  # A service stops before its Redis.
            child.terminate()
            child.join(30)
            child.kill()


def starts_ray(command):
    return re.match("callsheet run (?!.*--(inline|server))", command) is not None


def _exit_code(printed):
    return 3 if printed.startswith("waiting  ") else 0


def _told(command, log):
    return f"$ {command}\n{log.read_text()}\n{log.with_suffix('.err').read_text()}"
