"""The tool executor runs tool code. It starts a write only by claiming its journaled intent."""

import asyncio
import contextlib
import time

from callsheet.actors.invoker import ToolInvoker, context_of
from callsheet.actors.tries import Overdue, failed, lost, timed_out
from callsheet.base.errors import Problem, Unavailable
from callsheet.base.secrecy import RUN_SECRETS, hidden_in
from callsheet.base.sharing import TENANT
from callsheet.base.tasks import cancel_and_wait
from callsheet.contracts import events as e
from callsheet.contracts.messages import Execute, Reconcile, ToolRequest
from callsheet.engine.codes import NEVER_RETURNED
from callsheet.engine.waits import did_not_happen
from callsheet.roles.definition import CompiledProject
from callsheet.store.runs.chain import BrokenJournal
from callsheet.store.runs.journal import result_message
from callsheet.store.runs.secrets import Encrypted
from callsheet.store.store import Store
from callsheet.store.tools.intents import MAX_STARTS
from callsheet.tools.base import Tool
from callsheet.tools.function import as_raised
from callsheet.tools.toolbox import Toolbox

_LATE_TIMEOUTS, _LEAST_LATE_SECONDS, _MOST_LATE_SECONDS = 10, 10, 600


class ToolExecutor:
    def __init__(
        self, store: Store, tools: CompiledProject | Toolbox, backoff: float = 0.5
    ) -> None:
        self._store = store
        self._toolbox = Toolbox(tools) if isinstance(tools, CompiledProject) else tools
        self._invoker = ToolInvoker(store, self._toolbox, backoff)
        self._writes: set[asyncio.Task[e.Event]] = set()
        self._late: set[asyncio.Task[None]] = set()
        self._presence = asyncio.create_task(self._be_present())

    async def _be_present(self) -> None:
        intents = self._store.intents
        async with self._store.signals.listen(intents.presence(intents.process), len):
            await asyncio.Event().wait()

    async def handle(self, request: Execute | Reconcile) -> e.Event:
        TENANT.set(request.caller.tenant)
        if isinstance(request, Reconcile):
            return await self._reconcile(request)
        if not request.write:
            return await self._permit(request, "") or await self._run(request, None)
        # A write is seen through whatever becomes of the request, so that its result is kept.
        overdue: Overdue = asyncio.get_running_loop().create_future()
        write = asyncio.create_task(self._write(request, overdue))
        self._writes.add(write)
        write.add_done_callback(self._forget)
        overdue.add_done_callback(lambda _: self._watch(request, write))
        await asyncio.wait([write, overdue], return_when=asyncio.FIRST_COMPLETED)
        return write.result() if write.done() else overdue.result()

    def _forget(self, write: asyncio.Task[e.Event]) -> None:
        self._writes.discard(write)
        if not write.cancelled():
            write.exception()  # Its asker gets this, if it is still there to care.

    def _watch(self, request: Execute, write: asyncio.Task[e.Event]) -> None:
        self._late.add(watching := asyncio.create_task(self._give_up_in_time(request, write)))
        watching.add_done_callback(self._late.discard)

    async def _give_up_in_time(self, request: Execute, write: asyncio.Task[e.Event]) -> None:
        """An overdue write has a while for a late result. Then a cancel can end its run."""
        late = min(_MOST_LATE_SECONDS, max(_LEAST_LATE_SECONDS, _LATE_TIMEOUTS * request.timeout))
        if (await asyncio.wait([write], timeout=late))[0]:
            return
        if tool := self._toolbox.find(request.tool):
            tool.give_up(context_of(request))
        problem = Problem(code=NEVER_RETURNED, message=f"{request.name} never returned.")
        doubt = e.WriteInDoubt(call=request.call, problem=problem)
        await self._post(request, f"overdue:{request.call}", doubt, wake=True)

    async def _post(self, request: Execute, name: str, event: e.Event, wake: bool) -> None:
        while True:  # However long Redis is away: nobody else knows what became of the write.
            with contextlib.suppress(Unavailable):
                await self._store.journal.post(request.caller.run_id, name, event, wake=wake)
                return
            await asyncio.sleep(1)

    async def _permit(self, request: Execute, attempt: str) -> e.Event | None:
        """None if the tool may start, with its run's secrets, and else what to tell the run."""
        run_id = request.caller.run_id
        RUN_SECRETS.set({})
        match await self._store.intents.begin(run_id, request.epoch, request.call, attempt):
            case Encrypted(text):
                try:
                    RUN_SECRETS.set(self._store.secrets.decrypt(run_id, text))
                except BrokenJournal as error:
                    return failed(request, "permission_denied", str(error))
            case "fenced":
                raise Unavailable("Another runner has taken the run over.")
            case "started":
                return await self._await_earlier_attempt(request)
            case "halted":
                return failed(request, "stopped", "The run was stopped before this call was made.")
            case "spent":
                message = f"{request.name} lost its worker each of the {MAX_STARTS} times it ran."
                return _held(request, "keeps_crashing", message)
        return None

    async def _write(self, request: Execute, overdue: Overdue) -> e.Event:
        # The intent comes first. Until it is ours, an earlier attempt may have run the tool,
        # and then nothing that we find here can show that the write did not happen.
        run_id, attempt = request.caller.run_id, self._store.intents.new_attempt()
        if answer := await self._permit(request, attempt):
            return answer
        if not await self._store.intents.replicated(run_id, request.call, attempt):
            message = f"{request.name} was not started, since Redis's replicas do not answer."
            refusal = failed(request, "not_replicated", message)
            signed = self._store.chain.sign_message(run_id, refusal)
            await self._store.intents.give_up(run_id, request.call, attempt, signed)
            return refusal
        outcome = await self._run(request, overdue)
        await self._post(request, result_message(request.call), outcome, wake=overdue.done())
        return outcome

    async def _find(self, name: str) -> Tool | None:
        """A run can know it by the name that it has in another version, even a later one."""
        if not self._toolbox.find(name):
            self._toolbox.know_as(name, (await self._store.keyed_tools.renames()).family(name))
        return self._toolbox.find(name)

    async def _run(self, request: Execute, overdue: Overdue | None) -> e.Event:
        if not (tool := await self._find(request.tool)):
            return _held(request, "tool_changed", _gone(request))
        spec = tool.spec
        signature = spec.signature if spec.name == request.tool else spec.signature_as(request.tool)
        if signature != request.signature:
            message = (
                f"{request.name} has changed its arguments or effect since this run began. "
                "Deploy it as it was, and retry."
            )
            return _held(request, "tool_changed", message)
        if tool.spec.guards not in request.guards:
            return e.RulesChanged(call=request.call, spec=tool.spec)
        return await self._invoker.run(tool, request, overdue)

    async def _look_back(self, request: ToolRequest) -> tuple[bool, e.Event | None]:
        """Whether the attempt's process is dead and, read after that, its last word."""
        run_id = request.caller.run_id
        dead = await self._store.intents.is_over(run_id, request.call)
        return dead, (await self._store.journal.inbox(run_id)).get(result_message(request.call))

    async def _await_earlier_attempt(self, request: Execute) -> e.Event:
        deadline, pause = time.monotonic() + request.timeout, 0.02
        while True:
            dead, last_word = await self._look_back(request)
            if last_word:
                return last_word
            if dead:
                return lost(request)
            if time.monotonic() > deadline:
                return timed_out(request)
            await asyncio.sleep(pause := min(0.5, pause * 2))

    async def _reconcile(self, request: Reconcile) -> e.Event:
        # Asked first: "nothing there" means "it did not happen" only if it could no longer.
        dead, last_word = await self._look_back(request)
        if isinstance(last_word, e.ToolReturned | e.ToolFailed):
            return last_word
        if not (tool := await self._find(request.tool)):
            return e.ReconcileUnsure(call=request.call, detail=_gone(request))
        try:
            RUN_SECRETS.set(await self._store.secrets.read(request.caller.run_id))
            async with asyncio.timeout(tool.reconcile_seconds):
                result = await tool.reconcile(
                    self._toolbox.rooted(tool.spec, request.args), context_of(request)
                )
        except Exception as error:
            return e.ReconcileUnsure(call=request.call, detail=as_raised(error).detail)
        if result is not None:
            result = hidden_in(result, RUN_SECRETS.get().values())
            return e.ToolReturned(call=request.call, result=result, source="reconcile")
        if request.ended or dead:
            return did_not_happen(request.call, request.tool)
        detail = "Nothing was found, but the attempt is still running."
        return e.ReconcileUnsure(call=request.call, detail=detail)

    async def finish_writes(self, seconds: float) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=seconds)

    async def close(self) -> None:
        await cancel_and_wait(self._presence, *self._late)
        await self._toolbox.close()


def _gone(request: ToolRequest) -> str:
    said = f"{request.name}, which this run began with, is no longer used by any crew."
    if request.function:
        return f"The function {said} Have a task name it again as it was, and retry."
    renamed = f'give the new one renamed_from=["{request.tool}"]'
    mend = f"Put it back or, if it was renamed, {renamed}. Then retry."
    return f"The tool {said} {mend} Or reject this call, and submit the request again."


def _held(request: Execute, code: str, message: str) -> e.CallHeld:
    return e.CallHeld(call=request.call, problem=Problem(code=code, message=message))
