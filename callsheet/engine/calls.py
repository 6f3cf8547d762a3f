"""Arguments, Repeat and Permission: whether a proposed call may run."""

from callsheet.contracts.built_in import BUILT_IN, DELEGATION
from callsheet.contracts.errors import Problem
from callsheet.contracts.events import (
    CallAllowed,
    CallRechecked,
    CallRefused,
    CallRepeated,
    ReadsRepeated,
)
from callsheet.contracts.rules import breach, is_false, paths, with_names
from callsheet.contracts.tools import ToolSpec
from callsheet.contracts.values import JsonObject, digest, dumps, same, shorten
from callsheet.engine.arguments import arguments
from callsheet.engine.fold_calls import OUTCOME_UNKNOWN
from callsheet.engine.records import records_of, scope_for
from callsheet.engine.state import Call, State, Task

Verdict = CallAllowed | CallRepeated | CallRefused


def decide(state: State, task: Task, call: Call) -> Verdict:
    if not (spec := call.spec):
        if call.tool in DELEGATION and task.assignment.depth >= state.definition.crew.max_depth:
            return _refuse(call, "too_deep", "This work cannot be passed on again. Do it yourself.")
        offered = f"The tools are: {', '.join(task.tools)}." if task.tools else "There are none."
        return _refuse(call, "unknown_tool", f"There is no tool {shorten(call.tool)!r}. {offered}")
    if isinstance(args := arguments(spec, call.args, state.accepted.scopes), Problem):
        return CallRefused(call=call.id, problem=args)
    if call.writes and not spec.repeatable and (verdict := _repeat(state, task, call, args)):
        return verdict
    if used_up(state, spec):
        return _refuse(call, "tool_used_up", f"{spec.name} has had its {spec.max_calls} calls.")
    needs_scope = spec.requires or spec.approval_when
    scope = (
        rule_scope(spec, scope_for(state, task, call.changes_things), args) if needs_scope else {}
    )
    if problem := unmet(spec, scope):
        return CallRefused(call=call.id, problem=problem)
    tenant = state.caller.tenant
    return CallAllowed(
        call=call.id,
        args=args,
        rules=spec.requires,
        approvals=approvals(spec, scope),
        # Stored keys outlive releases, so how they are made must never change.
        lock_key=digest(tenant, _values(spec.lock_on, args)) if spec.lock_on else None,
        once_key=once_key(tenant, spec, args),
    )


def once_key(tenant: str, spec: ToolSpec, args: JsonObject) -> str | None:
    return digest(tenant, spec.name, _values(spec.once_per, args)) if spec.once_per else None


def recheck(
    state: State, task: Task, call: Call, spec: ToolSpec
) -> ReadsRepeated | CallRechecked | CallRefused:
    """After a wait for a person or a lock, the reads that the rules rest on are made again."""
    if call.rereads is None:
        return ReadsRepeated(call=call.id, reads=_reads_behind(state, task, spec))
    if failed := [each.tool for each in call.rereads if not each.succeeded]:
        message = f"{spec.name} was not run, since {failed[0]} could not be read again."
        return _refuse(call, "precondition_failed", message)
    problem = unmet(spec, rule_scope(spec, scope_for(state, task, call.changes_things), call.args))
    return CallRefused(call=call.id, problem=problem) if problem else CallRechecked(call=call.id)


def _reads_behind(state: State, task: Task, spec: ToolSpec) -> list[int]:
    named = {
        tuple(path[:2]) for rule in (*spec.let.values(), *spec.requires) for path in paths(rule)
    }
    reads: dict[tuple[str, int], int] = {}
    for record in records_of(state, task).calls:
        tool = state.definition.tools.get(record.tool)
        if tool and tool.effect == "read" and not (record.refusal or tool.name in BUILT_IN):
            if named & {("calls", tool.name), ("calls",)}:
                reads[tool.name, record.id] = record.id
            elif named & {("results", tool.name), ("results",)}:
                reads[tool.name, 0] = record.id
    return list(reads.values())


def used_up(state: State, spec: ToolSpec) -> bool:
    return spec.max_calls is not None and state.allowed[spec.name] >= spec.max_calls


def rule_scope(spec: ToolSpec, records: JsonObject, args: JsonObject) -> JsonObject:
    return with_names(spec.let, records | {"args": args})


def unmet(spec: ToolSpec, scope: JsonObject) -> Problem | None:
    if broken := " ".join(why for rule in spec.requires if (why := breach(rule, scope))):
        return Problem(code="precondition_failed", message=f"{spec.name} was not run. {broken}")
    return None


def approvals(spec: ToolSpec, scope: JsonObject) -> int:
    if spec.impact == "critical":
        return 2
    asked = spec.approval_when is not None and not is_false(spec.approval_when, scope)
    return int(asked or spec.impact == "high")


def _repeat(state: State, task: Task, call: Call, args: JsonObject) -> Verdict | None:
    if any(each.tool == call.tool and same(each.args, args) for each in state.unknown):
        return _refuse(call, OUTCOME_UNKNOWN, "This may have been done, so it is not run again.")
    for earlier in reversed(state.writes):
        if earlier.tool == call.tool and same(earlier.args, args):
            if earlier is state.writes[-1]:
                return CallRepeated(call=call.id, first=earlier.id)
            message = f"This was already done, with the result {shorten(dumps(earlier.result))}."
            return _refuse(call, "duplicate_write", message)
    if task.withdraws(call.tool):
        message = f"{call.tool} has already succeeded in this task. Correct only your answer."
        return _refuse(call, "tool_withdrawn", message)
    return None


def _values(names: list[str], args: JsonObject) -> JsonObject:
    return {name: args.get(name) for name in names}


def _refuse(call: Call, code: str, message: str) -> CallRefused:
    return CallRefused(call=call.id, problem=Problem(code=code, message=message))
