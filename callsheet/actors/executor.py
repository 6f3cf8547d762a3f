"""The tool executor runs tool code. It starts a write only by claiming its journaled intent."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

from callsheet.contracts import events as e
from callsheet.contracts.errors import Problem, ToolError, Unavailable, mask_secrets
from callsheet.contracts.messages import Execute
from callsheet.contracts.tools import ToolContext
from callsheet.contracts.values import Json, shorten
from callsheet.roles.definition import Blueprint
from callsheet.store.journal import result_letter
from callsheet.store.store import Store
from callsheet.tools.function import BadArguments, BadResult, FunctionTool, where_and_what
from callsheet.tools.threads import ToolLoops

Work = Callable[[], Awaitable[Json]]


class ToolExecutor:
    def __init__(self, store: Store, blueprint: Blueprint) -> None:
        self._store, self._loops = store, ToolLoops()
        self._tools = {
            name: FunctionTool(spec, blueprint.functions[name], self._loops)
            for crew in blueprint.crews.values()
            for name, spec in crew.tools.items()
        }
        self._writes: set[asyncio.Task[e.Event]] = set()

    async def handle(self, request: Execute) -> e.Event:
        if not request.write:
            return await self._attempt(request, None)
        # A write is seen through whatever becomes of the request, so that its result is kept.
        overdue: asyncio.Future[e.Event] = asyncio.get_running_loop().create_future()
        write = asyncio.create_task(self._attempt(request, overdue))
        self._writes.add(write)
        write.add_done_callback(self._writes.discard)
        await asyncio.wait([write, overdue], return_when=asyncio.FIRST_COMPLETED)
        return write.result() if write.done() else overdue.result()

    async def _attempt(self, request: Execute, overdue: asyncio.Future[e.Event] | None) -> e.Event:
        # The intent comes first. Until it is ours, an earlier attempt may have run the tool,
        # and then nothing that we find here can show that the write did not happen.
        run_id, attempt = request.caller.run_id, secrets.token_hex(8) if request.write else ""
        permit = await self._store.journal.begin(run_id, request.epoch, request.call, attempt)
        if permit == "fenced":
            raise Unavailable("Another runner has taken the run over.")
        if permit == "started":
            message = f"{request.tool} was started, and contact with its executor was lost."
            return _unknown(request, "executor_lost", message)
        if permit == "halted":
            return _failed(request, "stopped", "The run was stopped.")
        outcome = await self._run(request, overdue)
        if request.write:
            late = overdue is not None and overdue.done()
            await self._store.journal.post(run_id, result_letter(request.call), outcome, ring=late)
        return outcome

    async def _run(self, request: Execute, overdue: asyncio.Future[e.Event] | None) -> e.Event:
        tool = self._tools.get(request.tool)
        if tool is None or tool.spec.signature != request.signature:
            return e.ToolChanged(call=request.call)
        context = ToolContext(idempotency_key=request.idempotency_key, **dict(request.caller))
        try:
            work = tool.prepare(request.args, context)
        except BadArguments as error:
            message = f"The arguments of {request.tool} do not fit: {error}."
            return _failed(request, "invalid_arguments", message)
        seconds = tool.spec.timeout
        timed_out = _unknown(request, "timeout", f"{request.tool} did not end in {seconds:g} s.")
        if overdue is not None:
            timer = asyncio.get_running_loop().call_later(seconds, overdue.set_result, timed_out)
            try:
                return await _outcome(request, work)
            finally:
                timer.cancel()
        try:
            async with asyncio.timeout(seconds):
                return await _outcome(request, work)
        except TimeoutError:
            return timed_out

    async def finish_writes(self, seconds: float) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=seconds)

    async def close(self) -> None:
        self._loops.close()


async def _outcome(request: Execute, work: Work) -> e.Event:
    try:
        return e.ToolReturned(call=request.call, result=await work())
    except ToolError as error:
        message = shorten(mask_secrets(error.message.encode(errors="replace").decode()), 2000)
        problem = Problem(code=shorten(error.code, 100), message=message)
        return e.ToolFailed(call=request.call, problem=problem, refusal=True)
    except BadResult as error:
        message = f"The result of {request.tool} cannot be used: {error}."
        return _unknown(request, "invalid_result", message)
    except Exception as error:
        message = f"{request.tool} raised an unexpected error."
        return _unknown(request, "tool_error", message, where_and_what(error))


def _failed(request: Execute, code: str, message: str, detail: str = "") -> e.ToolFailed:
    return e.ToolFailed(
        call=request.call, problem=Problem(code=code, message=message), detail=detail
    )


def _unknown(request: Execute, code: str, message: str, detail: str = "") -> e.Event:
    """A failure that does not show whether the tool changed anything."""
    failed = _failed(request, code, message, detail)
    if request.write:
        return e.WriteInDoubt(call=request.call, problem=failed.problem, detail=detail)
    return failed
