"""One call of a tool that may start: its breaker, limits and retries, and then its fallback."""

import asyncio
import contextlib
import random
import secrets
import time
from collections import defaultdict

from callsheet.base.binary import Binary, described
from callsheet.base.errors import Problem, RemoteError, ToolError, Unavailable
from callsheet.base.plain import Inexact
from callsheet.base.secrecy import RUN_SECRETS, hidden_in
from callsheet.base.tracing import call_span
from callsheet.base.values import Json, digest
from callsheet.contracts import events as e
from callsheet.contracts.messages import Execute, ToolRequest
from callsheet.contracts.tools import Fallback, Partial, ToolContext, ToolSpec
from callsheet.engine.policy import results
from callsheet.engine.policy.results import Outcome
from callsheet.store.store import Store
from callsheet.tools.base import BadArguments, BadResult, Tool, Work
from callsheet.tools.caller import CALLER
from callsheet.tools.function import where_and_what, where_raised
from callsheet.tools.toolbox import Toolbox

Overdue = asyncio.Future[e.Event]


class ToolInvoker:
    def __init__(self, store: Store, toolbox: Toolbox, backoff: float) -> None:
        self._store, self._toolbox, self._backoff = store, toolbox, backoff
        self._lines: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, tool: Tool, request: Execute, overdue: Overdue | None) -> Outcome:
        outcome = await self._with_retries(tool, request, overdue)
        if request.function:
            return _of_a_function(request, outcome)
        if not (fallback := tool.spec.fallback):
            return outcome
        tenant, user = request.caller.tenant, request.caller.user
        name = digest(request.signature, request.args)
        if isinstance(outcome, e.ToolFailed) and results.health_of(outcome) == "failed":
            return await self._fall_back(tool.spec, fallback, request, outcome, name)
        if fallback.cache and user and isinstance(outcome, e.ToolReturned) and not outcome.lacks:
            await self._store.cache.put(tenant, user, name, outcome.result)
        return outcome

    async def _fall_back(
        self, spec: ToolSpec, fallback: Fallback, request: Execute, down: e.ToolFailed, name: str
    ) -> Outcome:
        if fallback.cache and (user := request.caller.user):
            found = await self._store.cache.get(request.caller.tenant, user, name)
            if found and found[0] <= fallback.cache:
                about = f"its result from {found[0]:.0f} s ago"
                return results.stand_in(down, spec, "cache", found[1], about)
        if backup := self._toolbox.tools.get(fallback.tool or ""):
            own = request.model_copy(update={"timeout": backup.spec.timeout})
            other = await self._with_retries(backup, own, None)
            # Contracts were checked against the first tool's result, so this one must fit it too.
            if isinstance(other, e.ToolReturned) and isinstance(
                results.returned(spec, request.call, other.result), e.ToolReturned
            ):
                made = results.stand_in(down, spec, "backup", other.result, backup.spec.name)
                return made.model_copy(update={"lacks": other.lacks})
        if fallback.value is None:
            return down
        return results.stand_in(down, spec, "fixed", fallback.value, "a fixed value")

    async def _with_retries(self, tool: Tool, request: Execute, overdue: Overdue | None) -> Outcome:
        spec = tool.spec
        try:
            raw = tool.prepare(self._toolbox.rooted(spec, request.args), context_of(request))
        except BadArguments as error:
            message = f"The arguments of {spec.name} do not fit: {_plain(str(error))}."
            return failed(request, error.code, message)
        files: list[Binary] = []

        async def work() -> Json:
            return _plain(await raw(), files)

        retried: list[Problem] = []
        tripped, throttled, doubt = False, 0.0, None
        while True:
            ticket = secrets.token_hex(8)
            if isinstance(waited := await self._admit(spec, request, ticket), e.ToolFailed):
                outcome: Outcome = waited
                break
            throttled += waited
            outcome, pause, tripped = await self._watched(spec, request, ticket, work, overdue)
            doubt = outcome if isinstance(outcome, e.WriteInDoubt) else doubt
            problem = results.worth_retrying(spec, outcome, len(retried) + 1)
            if not problem or tripped or pause > request.timeout or (overdue and overdue.done()):
                break
            await asyncio.sleep(pause + self._backoff * 2 ** len(retried) * random.uniform(0.5, 1))
            if not await self._is_wanted(request):
                break
            retried.append(problem)
        if files and isinstance(outcome, e.ToolReturned):
            with contextlib.suppress(Unavailable):  # The result stands without them.
                await self._store.files.put(request.caller.run_id, files)
        outcome = results.after_doubt(doubt, outcome)
        notes = {"retried": retried, "tripped": tripped, "throttled": round(throttled, 3)}
        return outcome.model_copy(update=notes) if any(notes.values()) else outcome

    async def _is_wanted(self, request: Execute) -> bool:
        return await self._store.intents.still_wanted(request.caller.run_id, request.epoch)

    async def _admit(self, spec: ToolSpec, request: Execute, ticket: str) -> float | e.ToolFailed:
        """Seconds that the tool's limits held the try back, or why it may not start."""
        limited, began = spec.max_concurrent or spec.max_per_second, time.monotonic()
        if not (limited or spec.breaker.failures):
            return 0
        # One waiter a tool asks Redis, and the others stand in line behind it.
        async with self._lines[spec.name] if limited else contextlib.nullcontext():
            try:
                while wait := await self._store.health.admit(spec, ticket):
                    await asyncio.sleep(min(wait, 1))
                    if not await self._is_wanted(request):
                        break
            except Unavailable:  # Raising would leave a write in doubt that has not even started.
                return failed(request, "not_happened", f"{spec.name} was not started.")
        if wait is None:
            return results.not_called(spec, request.call)
        if limited and (wait or not await self._is_wanted(request)):
            self._store.health.tried(spec, ticket, None, 0).cancel()
            return failed(request, "stopped", "The run was stopped before this call was made.")
        return time.monotonic() - began if limited else 0

    async def _watched(
        self, spec: ToolSpec, request: Execute, ticket: str, work: Work, overdue: Overdue | None
    ) -> tuple[Outcome, float, bool]:
        """As `_try`, and whether the try has opened the breaker."""
        if spec.name in self._toolbox.functions:  # It has none, and its health is not shown.
            return *await _try(request, spec, work, overdue), False
        began, health = time.monotonic(), None
        try:
            outcome, pause = await _try(request, spec, work, overdue)
            health = "failed" if overdue and overdue.done() else results.health_of(outcome)
        finally:
            report = self._store.health.tried(spec, ticket, health, time.monotonic() - began)
            if health != "failed":
                report.cancel()
        with contextlib.suppress(Unavailable):
            return outcome, pause, health == "failed" and bool(await report)
        return outcome, pause, False


def context_of(request: ToolRequest) -> ToolContext:
    caller = request.caller
    return ToolContext(
        *(caller.user, caller.tenant, caller.run_id, request.idempotency_key, request.role),
        traceparent=caller.traceparent(call_span(request.call)),
        deps=CALLER.get().deps,
        secrets=dict(RUN_SECRETS.get()),
    )


async def _try(
    request: Execute, spec: ToolSpec, work: Work, overdue: Overdue | None
) -> tuple[Outcome, float]:
    """How one try ended, and the pause that the tool asked for. A write is never cut short."""
    if overdue is not None:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(request.timeout, lambda: overdue.set_result(timed_out(request)))
        try:
            return await _outcome(spec, request, work)
        finally:
            timer.cancel()
    try:
        async with asyncio.timeout(request.timeout):
            return await _outcome(spec, request, work)
    except TimeoutError:
        late = timed_out(request)
        if spec.effect == "idempotent":
            return e.WriteInDoubt(call=request.call, problem=late.problem, ended=True), 0
        return late, 0


async def _outcome(spec: ToolSpec, request: Execute, work: Work) -> tuple[Outcome, float]:
    call = request.call
    try:
        return results.returned(spec, call, await work()), 0
    except ToolError as error:
        error.code = _plain(error.code)
        pause = error.retry_after if isinstance(error, RemoteError) else 0
        return results.refused(spec, call, error), pause
    except BadResult as error:
        return results.unclear(spec, call, "invalid_result", _plain(str(error))), 0
    except Exception as error:
        passing = {ConnectionError: "unavailable", TimeoutError: "timeout"}.items()
        code = next((code for kind, code in passing if isinstance(error, kind)), "tool_error")
        outcome = results.unclear(spec, call, code, where_and_what(error))
        if request.function:  # The exception's own words stay in the trace: reasons reach callers.
            problem = Problem(code=code, message=f"{spec.name} raised {where_raised(error)}.")
            return outcome.model_copy(update={"problem": problem}), 0
        return outcome, 0


def _of_a_function(request: Execute, outcome: Outcome) -> Outcome:
    """Under its written name. A step that has ended without a value has failed, beyond doubt."""
    if isinstance(outcome, e.ToolReturned):
        return outcome
    message = outcome.problem.message.replace(request.tool, request.function)
    if request.step and isinstance(outcome, e.WriteInDoubt):
        return failed(request, "step_failed", message).model_copy(update={"detail": outcome.detail})
    problem = Problem(code=outcome.problem.code, message=message)
    return outcome.model_copy(update={"problem": problem})


def _plain(result: Json, files: list[Binary] | None = None) -> Json:
    """What a journal and a model may have of it: no bytes, and none of the run's secrets."""
    if isinstance(result, Inexact):
        return Inexact(_plain(result.result, files))
    if isinstance(result, Partial):
        return Partial(_plain(result.result, files), result.lacks)
    return hidden_in(described(result, files), RUN_SECRETS.get().values())


def failed(request: Execute, code: str, message: str) -> e.ToolFailed:
    return e.ToolFailed(call=request.call, problem=Problem(code=code, message=message))


def timed_out(request: Execute) -> e.ToolFailed | e.WriteInDoubt:
    message = f"{request.name} did not end in {request.timeout:g} s."
    timeout = failed(request, "timeout", message)
    return e.WriteInDoubt(call=request.call, problem=timeout.problem) if request.write else timeout
