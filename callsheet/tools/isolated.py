"""An `isolated` tool: each call in a process of its own under bubblewrap.

It sees Python and its packages, and its `roots`. It has no network, environment or other files,
so the project's own code travels to it by value, from the worker that has imported it.
"""

import asyncio
import contextlib
import shutil
import sys
import sysconfig
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from callsheet.base.errors import RemoteError, last_line
from callsheet.base.process import PACKAGE, python_command
from callsheet.base.values import MAX_VALUE_BYTES, Json, JsonObject, loads
from callsheet.contracts.tools import ToolContext, ToolFunction, ToolSpec
from callsheet.tools import sandbox_main
from callsheet.tools.base import SANDBOX_BYTES, BadResult, Work
from callsheet.tools.function import FunctionTool
from callsheet.tools.reports import result_from
from callsheet.tools.threads import ToolLoops

_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/alternatives")


class IsolatedTool(FunctionTool):
    def __init__(
        self, spec: ToolSpec, function: ToolFunction, loops: ToolLoops, home: Path
    ) -> None:
        super().__init__(spec, function, loops)
        self._roots = [str((home / root).resolve()) for root in spec.roots.values()]
        python = [sys.prefix, sys.base_prefix, sysconfig.get_path("purelib"), str(PACKAGE)]
        python += [entry for entry in sys.path if entry.endswith("-packages")]
        self._folders = _folders([*_SYSTEM, *python], home.resolve())

    def prepare(self, args: JsonObject, context: ToolContext) -> Work:
        return super().prepare(args, replace(context, deps=None))  # They are the process's own.

    def _work(self, arguments: dict[str, Any]) -> Work:
        return partial(self._run, arguments)

    def _command(self) -> list[str]:
        bind = "--ro-bind-try" if self.spec.effect == "read" else "--bind-try"
        command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
        command += ["--new-session", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
        command += ["--size", str(SANDBOX_BYTES // 4), "--tmpfs", "/tmp", "--chdir", "/tmp"]
        for path, is_shown in self._folders.items():
            command += ["--ro-bind-try", path, path] if is_shown else ["--tmpfs", path]
        command += [word for path in self._roots for word in (bind, path, path)]
        for path, is_shown in self._folders.items():
            if not (is_shown or any(map(Path(path).is_relative_to, self._roots))):
                command += ["--remount-ro", path]
        command += ["--remount-ro", "/dev", "--remount-ro", "/"]
        flags = ["-I", "-S", "-B"]
        return [*command, *python_command(sandbox_main.__name__, path=sys.path, flags=flags)]

    def _is_outside(self, module: ModuleType) -> bool:
        file = vars(module).get("__file__")
        around = (path for path in reversed(self._folders) if str(file).startswith(f"{path}/"))
        return bool(file) and not self._folders.get(next(around, ""))

    def _pickled(self, arguments: dict[str, Any]) -> bytes:
        with contextlib.ExitStack() as by_value:
            for name, module in list(sys.modules.items()):
                own = isinstance(module, ModuleType) and vars(module).get("__name__") == name
                if own and self._is_outside(module):
                    cloudpickle.register_pickle_by_value(module)
                    by_value.callback(cloudpickle.unregister_pickle_by_value, module)
            job: bytes = cloudpickle.dumps((self._function, arguments, self.spec.effect != "read"))
        return job

    async def _run(self, arguments: dict[str, Any]) -> Json:
        pipe = asyncio.subprocess.PIPE
        try:
            job = self._pickled(arguments)
            process = await asyncio.create_subprocess_exec(
                *self._command(), stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.STDOUT, env={}
            )
        except Exception as error:  # Pickling runs the objects' own code.
            raise _no_sandbox(error) from None
        try:
            async with asyncio.timeout(self.spec.timeout):  # Even a write is ended here.
                return _result(await _exchange(process, job))
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _folders(shown: list[str], project: Path) -> dict[str, bool]:
    """Whether the sandbox sees each, the outer first. A project at /usr/src/app is hidden."""
    folders = dict.fromkeys(shown, True)
    if any(str(each) in folders for each in project.parents):
        folders.setdefault(str(project), False)
    return dict(sorted(folders.items()))


async def _exchange(process: asyncio.subprocess.Process, job: bytes) -> bytes:
    assert process.stdin
    assert process.stdout
    process.stdin.write(job)
    process.stdin.close()
    try:
        await process.stdout.readexactly(2 * MAX_VALUE_BYTES)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    raise BadResult(f"it is larger than {MAX_VALUE_BYTES:,} bytes")


def _no_sandbox(cause: object) -> RemoteError:
    return RemoteError(
        "tool_error", f"It cannot be isolated, so it was not run: {last_line(cause)}"
    )


def _result(output: bytes) -> Json:
    """What comes out of the sandbox is read as JSON, and never unpickled."""
    before, started, told = output.partition(sandbox_main.STARTED)
    if not started:
        raise _no_sandbox(before.decode(errors="replace"))
    with contextlib.suppress(ValueError):
        return result_from(loads(told))
    return result_from(None)
