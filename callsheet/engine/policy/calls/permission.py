"""Whether a proposed call may run: its arguments, the ledger, its rules and who must approve."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.base.values import JsonObject, shorten
from callsheet.contracts import events as e
from callsheet.contracts.access import holds
from callsheet.contracts.built_in import DELEGATION
from callsheet.contracts.messages import Records
from callsheet.contracts.rules import breach, is_false, with_names
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.codes import UNCLEAR_REPEAT, WITHDRAWN
from callsheet.engine.policy import notices
from callsheet.engine.policy.answers import evidence
from callsheet.engine.policy.calls import consent
from callsheet.engine.policy.calls.arguments import arguments, as_judged
from callsheet.engine.policy.conversation import thread, withdrawal
from callsheet.engine.policy.history import reads
from callsheet.engine.policy.history.call_index import records_for
from callsheet.engine.policy.history.records import scope_of
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.policy.writes import daily_totals, locks, once
from callsheet.engine.policy.writes.ledger import AskAgain, Ledger
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

Verdict = e.CallAllowed | e.CallRepeated | e.CallRefused | e.ReadsRepeated | e.CallsRecalled


def decide(state: State, task: Task, call: Call) -> Verdict:
    if not (spec := call.spec):
        if call.tool in DELEGATION and task.assignment.depth >= task.definition.crew.max_depth:
            return call.refuse("too_deep", "This work cannot be passed on again. Do it yourself.")
        offered = f"The tools are: {', '.join(task.tools)}." if task.tools else "There are none."
        return call.refuse("unknown_tool", f"There is no tool {shorten(call.tool)!r}. {offered}")
    specs = state.specs_of(spec)
    if isinstance(args := arguments(spec, call.args, state.accepted.scopes), Problem):
        return e.CallRefused(call=call.id, problem=args)
    if not all(holds(state.accepted.scopes, each.scope) for each in specs):
        return call.refuse("out_of_scope", f"This caller may not use {spec.name}.")
    repeat, why = None, None
    if _must_not_repeat(task, call, specs):
        ledger = Ledger(state, task, call, spec, args)
        repeat, why = ledger.verdict(), ledger.doubt_of_a_step()
        if not isinstance(repeat, e.CallRepeated | e.CallRefused) or _is_unclear(repeat):
            repeat = _withdrawn(task, call) or repeat
        if isinstance(repeat, e.CallRepeated | e.CallRefused):
            return repeat
    if state.writes.replaced and not repeat and task.assignment.kind != "undo":
        repeat = Ledger(state, task, call, spec, args).after_an_edit()
    if spent := next(
        (each for each in specs if used_up(state, each, bool(call.attempt.checked))), None
    ):
        return call.refuse("tool_used_up", f"{spec.name} has had its {spent.max_calls} calls.")
    if not isinstance(needed := _ruling(state, task, call, specs, args), int):
        return needed
    if call.changes_things and (problem := evidence.unreportable(state, task, specs[-1], args)):
        return e.CallRefused(call=call.id, problem=problem)
    if not (needed or why):
        why = _escalation(state, task, call, specs, args)
    tenant, keyed = state.caller.tenant, next((s for s in specs[::-1] if s.once_per), spec)
    locked = next((each for each in specs[::-1] if each.lock_on), spec)
    recorded = once.as_looked_up(state, keyed, args)
    return e.CallAllowed(
        call=call.id,
        args=args,
        rules=list(dict.fromkeys(rule for each in specs for rule in each.requires)),
        approvals=needed or int(bool(why)),
        escalated=why,
        again=isinstance(repeat, AskAgain),
        confirm=confirmation(state, task, specs, args, isinstance(repeat, AskAgain)),
        lock_key=once.lock_of(tenant, locked, args),
        record_locks=locks.of_records(state, task, call, specs, args),
        once_key=once.key_of(tenant, keyed, recorded),
        total_key=daily_totals.key_of(state, task, call, specs, args),
        spellings=once.spellings(tenant, keyed, recorded),
    )


def _escalation(
    state: State, task: Task, call: Call, specs: list[ToolSpec], args: JsonObject
) -> str | None:
    gated = [each for each in specs if each.approval_when]
    if not gated:
        return None
    why = Ledger(state, task, call, gated[-1], args).escalation()
    if why or not (paid := call.permit.paid):
        return why
    if paid.rejected:
        return "a person has rejected a payment on the same record within a day"
    if paid.same:
        return "the same payment has been made or requested within a day"
    own = daily_totals.amounts(specs, args)
    totals = {name: own[name] + paid.amounts.get(name, 0) for name in own}
    whole = daily_totals.with_totals(args, totals)
    records, tools = records_for(state, task, specs, args), state.definition.tools
    if not any(approvals(each, _scope(each, args, records, tools, whole)[0]) for each in gated):
        return None
    sums = " and ".join(f"{name} {total.normalize():f}" for name, total in totals.items())
    return f"the payments made or requested on this record within a day add up to {sums}"


def _must_not_repeat(task: Task, call: Call, specs: list[ToolSpec]) -> bool:
    """Whether the ledger guards the call. Two tasks' undos can be the same, and each is owed."""
    return call.writes and task.assignment.kind != "undo" and not all(s.repeatable for s in specs)


def recheck(state: State, task: Task, call: Call, spec: ToolSpec) -> e.Event | None:
    """None if the call's verdict still stands. After a wait it is judged again, on fresh reads."""
    # An idempotent call may have begun, and its own change must not get it refused.
    if not (call.permit.stale or (call.writes and state.writes.changed_at > call.permit.judged_at)):
        return None
    specs = state.specs_of(spec)
    guarded = _must_not_repeat(task, call, specs)
    if guarded and (refused := Ledger(state, task, call, spec, call.args).overtaken()):
        return refused
    if not isinstance(needed := _ruling(state, task, call, specs, call.args), int):
        return needed
    why = None
    if not (needed or call.permit.approved):  # Another turn may have paid, or been turned down.
        why = _escalation(state, task, call, specs, call.args)
    return e.CallRechecked(
        call=call.id,
        approvals=needed if needed > call.permit.approved else int(bool(why)),
        escalated=why,
        confirm=confirmation(state, task, specs, call.args, call.permit.again),
    )


def confirmation(
    state: State, task: Task, specs: list[ToolSpec], args: JsonObject, again: bool
) -> str | None:
    """The words that the user has to agree to, if they are asked."""
    ahead = withdrawal.notice(state, task, specs[0], args)
    for spec in (each for each in specs if each.confirm or again or ahead):
        scope = _scope(spec, args, records_for(state, task, specs, args), state.definition.tools)[0]
        if again or ahead or consent.is_needed(spec, scope) or _was_declined(state, spec):
            into = notices.language_of(state)
            if again:
                how = withdrawal.made_otherwise(state, spec, args)
                told = notices.translated(notices.ANOTHER if how else notices.AGAIN, into)
                ahead += f"{told.format(how)} "
            return ahead + consent.wording(spec, args, scope, partial(masked_for, state), into)
    return None


def is_again(state: State, task: Task, call: Call, spec: ToolSpec, args: JsonObject) -> bool:
    """As `decide` will find, for a call whose reads have yet to be made again."""
    ledger = Ledger(state, task, call, spec, args)
    guarded = _must_not_repeat(task, call, state.specs_of(spec))
    return isinstance((guarded and ledger.verdict()) or ledger.after_an_edit(), AskAgain)


def _was_declined(state: State, spec: ToolSpec) -> bool:
    """After a no, the model must not find a call that the rule would spare."""
    calls = state.calls if state.waits.decisions else ()
    return any(each.tool == spec.name and each.permit.consent.verdict == "no" for each in calls)


def _ruling(
    state: State, task: Task, call: Call, specs: list[ToolSpec], args: JsonObject
) -> int | e.CallRefused | e.ReadsRepeated | e.CallsRecalled:
    """How many people must approve a call whose rules hold."""
    if not any(each.rules for each in specs):
        return max(approvals(each, {}) for each in specs)
    if failed := [each.tool for each in call.permit.rereads if not each.succeeded]:
        message = f"{call.tool} was not run, since {failed[0]} could not be read again."
        return call.refuse("precondition_failed", message)
    records, tools = records_for(state, task, specs, args), state.definition.tools
    if recalled := thread.for_rules(state, specs, args, records):
        return recalled
    aged = state.writes.changed_at or state.waits.ended_at or state.calls.recalled
    if call.permit.waited_at or (call.changes_things and aged):
        behind = reads.behind(specs, args, records, state)
        if old := reads.outdated(state, call, behind):
            return e.ReadsRepeated(call=call.id, reads=old)
        if unmarked := _cannot_be_read_again(state, call, args, behind):
            return unmarked
    rulings = [ruling(each, args, records, tools) for each in specs]
    if problem := next((each for each in rulings if isinstance(each, Problem)), None):
        return e.CallRefused(call=call.id, problem=problem)
    return max(each for each in rulings if isinstance(each, int))


def _cannot_be_read_again(
    state: State, call: Call, args: JsonObject, behind: list[Call]
) -> e.CallRefused | None:
    """A lookup that was never marked as a read counts as a write, which the runtime never makes."""
    for read in behind:
        if call.spec and read.spec and read.writes and read.spec.profile.action == "read":
            subject = call.spec.profile.subject(args)
            later = (
                c
                for c in state.writes.changes
                if c.attempt.closed_at > read.attempt.closed_at and c.spec
            )
            if any(c.tool == call.tool and subject.same_thing(c.subject(call.spec)) for c in later):
                message = f"{call.tool} was not run: the result of {read.tool} is out of date."
                problem = Problem(code="precondition_failed", message=message)
                detail = f'If {read.tool} only reads, give the tool: effect="read"'
                return e.CallRefused(call=call.id, problem=problem, detail=detail)
    return None


def _scope(
    spec: ToolSpec,
    args: JsonObject,
    records: Records,
    tools: dict[str, ToolSpec],
    instead: JsonObject | None = None,
) -> tuple[JsonObject, reads.OtherSubjects]:
    """With the results that are about `args`, though the rules may judge others `instead`."""
    args = as_judged(spec, args)
    others = reads.OtherSubjects(spec, args, records, tools)
    scope = scope_of(records, tools, spec.effect != "read", others, every_turn=True)
    return with_names(spec.let, scope | {"args": args | (instead or {})}), others


def ruling(
    spec: ToolSpec, args: JsonObject, records: Records, tools: dict[str, ToolSpec]
) -> int | Problem:
    """The rules alone, on the results that are about this call's subject."""
    scope, others = _scope(spec, args, records, tools)
    breaches = (breach(rule, scope, spec.let, others.explain) for rule in spec.requires)
    if not (broken := list(filter(None, breaches))):
        return approvals(spec, scope)
    for theirs, mine in others.found:
        read = theirs.partition(".")[0]
        if read not in scope["results"]:
            broken.append(
                f"Call {read} for this '{mine}' first. If {theirs} names something else, the "
                f'tool\'s author adds: matches={{"{theirs}": None}}'
            )
    return Problem(
        code="precondition_failed", message=" ".join([f"{spec.name} was not run.", *broken])
    )


def used_up(state: State, spec: ToolSpec, counted: bool = False) -> bool:
    return spec.max_calls is not None and state.calls.allowed[spec.name] - counted >= spec.max_calls


def approvals(spec: ToolSpec, scope: JsonObject) -> int:
    if spec.impact == "critical":
        return 2
    asked = spec.approval_when is not None and not is_false(spec.approval_when, scope)
    return int(asked or spec.impact == "high")


def _is_unclear(verdict: e.CallRepeated | e.CallRefused) -> bool:
    return isinstance(verdict, e.CallRefused) and verdict.problem.code == UNCLEAR_REPEAT


def _withdrawn(task: Task, call: Call) -> e.CallRefused | None:
    if not task.withdraws(call.tool):
        return None
    message = f"{call.tool} has already succeeded in this task."
    return call.refuse(WITHDRAWN, message, "Correct only your answer.")
