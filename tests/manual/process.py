"""One command of an example, in a process of its own. Only its models are replaced."""

import atexit
import os
import runpy
import shutil
import sys
from pathlib import Path

from callsheet.cli.main import app
from callsheet.models.local import inline
from callsheet.serve import local, wiring
from callsheet.store.local import _server_program
from callsheet.testing import ScriptedModel


def _script_the_models(replies, said: Path):
    """A page's commands share its replies, so the file `said` counts those that are used."""

    def next_reply(request):
        with said.open("ab", buffering=0) as file:
            file.write(b".")
            reply = replies[file.tell() - 1]
        return reply(request) if callable(reply) else reply

    wiring._client = inline.InlineModel = lambda *_: ScriptedModel(next_reply, repeat_last=True)
    local.model_folder = lambda source, *_: source


def _only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1", None):
        raise OSError(f"An example looked up {arguments[0]}.")


def run(words, folder, environment, log: Path, replies, said):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate([log, log.with_suffix(".err")], start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.stdout.reconfigure(line_buffering=True)
    sys.addaudithook(_only_loopback)
    _script_the_models(replies, said)
    try:
        match words:
            case ["callsheet", *_]:
                sys.argv = words
                app()
            case ["pytest", *_]:
                sys.argv = words
                runpy.run_module("pytest", run_name="__main__")
            case ["python", script]:
                sys.argv, sys.path[:0] = [script], [str(folder)]
                runpy.run_path(script, run_name="__main__")
            case ["redis-server", *_]:
                os.execv(_server_program(print), words)
            case [program, *_]:
                os.execv(sys.executable if program == "python" else shutil.which(program), words)
    finally:
        atexit._run_exitfuncs()
