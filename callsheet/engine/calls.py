"""Arguments and Repeat: whether a proposed call may run."""

from callsheet.contracts.errors import Problem
from callsheet.contracts.events import CallAllowed, CallRefused, CallRepeated
from callsheet.contracts.rules import breach
from callsheet.contracts.schemas import mismatches, with_defaults
from callsheet.contracts.tools import ToolSpec
from callsheet.contracts.values import JsonObject, digest, dumps, same, shorten
from callsheet.engine.records import records_of, scope_of
from callsheet.engine.state import Call, State, Task

Verdict = CallAllowed | CallRepeated | CallRefused


def decide(state: State, task: Task, call: Call) -> Verdict:
    if not (spec := call.spec):
        offered = f"The tools are: {', '.join(task.tools)}." if task.tools else "There are none."
        return _refuse(call, "unknown_tool", f"There is no tool {shorten(call.tool)!r}. {offered}")
    if wrong := mismatches(spec.parameters, call.args):
        message = f"The arguments of {spec.name} do not fit: {'; '.join(wrong)}."
        return _refuse(call, "invalid_arguments", message)
    args = with_defaults(spec.parameters, call.args)
    if call.writes and not spec.repeatable and (verdict := _repeat(state, task, call, args)):
        return verdict
    if spec.requires:
        scope = scope_of(records_of(state, task), state.definition.tools) | {"args": args}
        if broken := [why for rule in spec.requires if (why := breach(rule, scope))]:
            message = f"{spec.name} was not run. {' '.join(broken)}"
            return _refuse(call, "precondition_failed", message)
    key = once_key(state.caller.tenant, spec, args)
    return CallAllowed(call=call.id, args=args, rules=spec.requires, once_key=key)


def _repeat(state: State, task: Task, call: Call, args: JsonObject) -> Verdict | None:
    for earlier in reversed(state.writes):
        if earlier.tool == call.tool and same(earlier.args, args):
            if earlier is state.writes[-1]:
                return CallRepeated(call=call.id, first=earlier.id)
            message = f"This was already done, with the result {shorten(dumps(earlier.result))}."
            return _refuse(call, "duplicate_write", message)
    if call.tool in task.withdrawn:
        message = f"{call.tool} has already succeeded in this task. Correct only your answer."
        return _refuse(call, "tool_withdrawn", message)
    return None


def once_key(tenant: str, spec: ToolSpec, args: JsonObject) -> str | None:
    """The hashed business key. Stored keys outlive releases, so this must never change."""
    if not spec.once_per:
        return None
    return digest(tenant, spec.name, {name: args.get(name) for name in spec.once_per})


def _refuse(call: Call, code: str, message: str) -> CallRefused:
    return CallRefused(call=call.id, problem=Problem(code=code, message=message))
