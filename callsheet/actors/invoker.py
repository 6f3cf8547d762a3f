"""One call of a tool that may start: its breaker, limits and retries, and then its fallback."""

import asyncio
import contextlib
import random
import secrets
import time
from collections import defaultdict

from callsheet.actors.tries import (
    Overdue,
    failed,
    lost,
    of_a_function,
    one_try,
    plain,
    unfit,
    was_lost,
)
from callsheet.base.binary import Binary
from callsheet.base.errors import Problem, Unavailable
from callsheet.base.secrecy import RUN_SECRETS
from callsheet.base.sharing import Slots
from callsheet.base.tracing import call_span
from callsheet.base.values import Json, digest
from callsheet.contracts import events as e
from callsheet.contracts.messages import Execute, ToolRequest
from callsheet.contracts.tools import Fallback, ToolContext, ToolSpec
from callsheet.engine.policy.calls import results
from callsheet.engine.policy.calls.results import Outcome
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.store.store import Store
from callsheet.store.tools.health import TRIPPED, Try
from callsheet.tools.alternatives import Alternatives
from callsheet.tools.base import BadArguments, Tool, Work, WorkerLost
from callsheet.tools.caller import CALLER
from callsheet.tools.toolbox import Toolbox

_UNREACHABLE = ("unavailable", "maintenance")  # Nobody's credentials cause these.


class ToolInvoker:
    def __init__(self, store: Store, toolbox: Toolbox, backoff: float) -> None:
        self._store, self._toolbox, self._backoff = store, toolbox, backoff
        self._lines: dict[str, Slots] = defaultdict(lambda: Slots(1, each=1))
        self._tripped, self._alternatives = ExpiringSet(store, TRIPPED), Alternatives()

    async def run(self, tool: Tool, request: Execute, overdue: Overdue | None) -> Outcome:
        """Raises WorkerLost for any call but a write, so that it is asked for again."""
        if tool.spec.alternatives:
            outcome = await self._from_the_best(tool, request)
        else:
            outcome = await self._with_retries(tool, request, overdue)
        if was_lost(outcome) and not request.write:
            raise WorkerLost
        if request.function:
            return of_a_function(request, outcome)
        if not (fallback := tool.spec.fallback):
            return outcome
        tenant, user = request.caller.tenant, request.caller.user
        name = digest(request.signature, request.args)
        if isinstance(outcome, e.ToolFailed) and results.health_of(outcome) == "failed":
            return await self._fall_back(tool.spec, fallback, request, outcome, name)
        if fallback.cache and user and isinstance(outcome, e.ToolReturned) and not outcome.lacks:
            await self._store.cache.put(tenant, user, name, outcome.result)
        return outcome

    async def _from_the_best(self, tool: Tool, request: Execute) -> Outcome:
        """A source that fails is not tried again while there is another to try."""
        spec, tenant, tools = tool.spec, request.caller.tenant, self._toolbox.tools
        names = [spec.name, *(each for each in spec.alternatives if each in tools)]
        ranked, tripped = self._alternatives.ranked(names, tenant), False
        outcome: Outcome = results.not_called(spec, request.call)
        for name in ranked:
            source, began = tools[name], time.monotonic()
            own = request.model_copy(update={"timeout": source.spec.timeout})
            made = await self._with_retries(source, own, None, retry=name == ranked[-1])
            if made == results.not_called(source.spec, request.call):
                continue
            tripped |= made.tripped
            if isinstance(made, e.ToolReturned) and source.spec.returns != spec.returns:
                fitted = results.returned(spec, request.call, made.result)
                made = made if isinstance(fitted, e.ToolReturned) else fitted
            is_down = was_lost(made) or results.health_of(made) == "failed"
            self._alternatives.note(name, tenant, not is_down, time.monotonic() - began)
            retried = list(outcome.retried)
            if outcome.via and not isinstance(outcome, e.ToolReturned):  # The source before it.
                retried.append(outcome.problem)
            retried += made.retried
            outcome = made.model_copy(update={"via": name, "retried": retried, "tripped": tripped})
            if not (is_down and await self._is_wanted(request)):
                break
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

    async def _with_retries(
        self, tool: Tool, request: Execute, overdue: Overdue | None, retry: bool = True
    ) -> Outcome:
        spec = tool.spec
        try:
            raw = tool.prepare(self._toolbox.rooted(spec, request.args), context_of(request))
        except BadArguments as error:
            return unfit(request, spec, error)
        files: list[Binary] = []

        async def work() -> Json:
            return plain(await raw(), files)

        retried: list[Problem] = []
        tripped, throttled, doubt = False, 0.0, None
        while True:
            this = Try(spec, request.caller.tenant, secrets.token_hex(8))
            if isinstance(waited := await self._admit(this, request), e.ToolFailed):
                outcome: Outcome = waited
                break
            throttled += waited
            outcome, pause, tripped = await self._watched(tool, this, request, work, overdue)
            doubt = outcome if isinstance(outcome, e.WriteInDoubt) else doubt
            problem = results.worth_retrying(spec, outcome, len(retried) + 1) if retry else None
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

    async def _admit(self, this: Try, request: Execute) -> float | e.ToolFailed:
        """Seconds that the tool's limits held the try back, or why it may not start."""
        spec = this.spec
        limited, began = spec.max_concurrent or spec.max_per_second, time.monotonic()
        if not (limited or spec.breaker.failures):
            return 0
        # One waiter a tool asks Redis, and the others stand in line behind it, by tenant.
        line = self._lines[spec.name].one() if limited else contextlib.nullcontext()
        async with line:
            try:
                asking = time.monotonic()
                while wait := await self._store.health.admit(this, time.monotonic() - asking):
                    await asyncio.sleep(min(wait, 1))
                    if not await self._is_wanted(request):
                        break
            except Unavailable:  # Raising would leave a write in doubt that has not even started.
                return failed(request, "not_happened", f"{spec.name} was not started.")
        if wait is None:
            return results.not_called(spec, request.call)
        if limited and (wait or not await self._is_wanted(request)):
            self._store.health.tried(this, None, 0).cancel()
            return failed(request, "stopped", "The run was stopped before this call was made.")
        return time.monotonic() - began if limited else 0

    async def _watched(
        self, tool: Tool, this: Try, request: Execute, work: Work, overdue: Overdue | None
    ) -> tuple[Outcome, float, bool]:
        """As `one_try`, and whether the try has opened a breaker."""
        spec, began, health, shared = tool.spec, time.monotonic(), None, False
        report = None
        try:
            async with tool.room():
                began = time.monotonic()
                outcome, pause = await one_try(request, spec, work, overdue)
            health = "failed" if overdue and overdue.done() else results.health_of(outcome)
            shared = health == "failed" and _may_be_an_outage(outcome)
        except WorkerLost as error:
            outcome, pause = lost(request), 0
            health = "failed" if error.blamed or (overdue and overdue.done()) else None
        except Unavailable:  # There is no room.
            outcome, pause = failed(request, "not_happened", f"{spec.name} was not started."), 0
        finally:
            if spec.name not in self._toolbox.functions:  # Those have no breaker, and no health.
                report = self._store.health.tried(this, health, time.monotonic() - began, shared)
                if health != "failed":
                    report.cancel()
        with contextlib.suppress(Unavailable):
            if report and health == "failed" and await report:
                self._tripped.add(spec.name, spec.breaker.seconds)
                return outcome, pause, True
        return outcome, pause, False


def _may_be_an_outage(outcome: Outcome) -> bool:
    """Not what a run's own credentials may have caused."""
    unreachable = not isinstance(outcome, e.ToolReturned) and outcome.problem.code in _UNREACHABLE
    return unreachable or not RUN_SECRETS.get()


def context_of(request: ToolRequest) -> ToolContext:
    caller = request.caller
    return ToolContext(
        *(caller.user, caller.tenant, caller.run_id, request.idempotency_key, request.role),
        traceparent=caller.traceparent(call_span(request.call)),
        deps=CALLER.get().deps,
        secrets=dict(RUN_SECRETS.get()),
    )
