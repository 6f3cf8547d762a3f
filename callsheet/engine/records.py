"""What a task's rules can see: its own calls and its context's, and never a sibling's."""

from callsheet.contracts.messages import CallRecord, Records
from callsheet.contracts.tools import ToolSpec
from callsheet.contracts.values import JsonObject
from callsheet.engine.state import State, Task


def context_outputs(state: State, task: Task) -> JsonObject:
    earlier = (state.tasks[name] for name in state.definition.context_of(task.name))
    return {each.name: each.accepted.output for each in earlier if each.accepted}


def records_of(state: State, task: Task, with_calls: bool = True) -> Records:
    visible = [*state.definition.context_of(task.name), task.name] if with_calls else []
    made = (
        call for name in visible for call in state.tasks[name].calls + state.tasks[name].rereads
    )
    calls: dict[int, CallRecord] = {}
    for call in sorted(made, key=lambda each: each.id):
        if call.succeeded or call.refusal:
            # A repeated write is still one write, and a fresh read takes the old one's place.
            calls[call.first or call.renews or call.id] = CallRecord(
                id=call.first or call.id,
                task=call.task,
                tool=call.tool,
                args=call.args,
                result=call.result,
                refusal=call.problem,
            )
    return Records(
        input=state.input,
        user=state.caller.user,
        now=state.now,
        context=context_outputs(state, task),
        calls=list(calls.values()),
    )


def scope_of(records: Records, tools: dict[str, ToolSpec]) -> JsonObject:
    results: JsonObject = {}
    refusals: JsonObject = {}
    calls: dict[str, list[JsonObject]] = {name: [] for name in tools}
    for call in records.calls:
        if call.refusal:
            refusals[call.tool] = call.refusal.model_dump() | {"args": call.args}
        else:
            results[call.tool] = call.result
            calls.setdefault(call.tool, []).append({"args": call.args, "result": call.result})
    return {
        "input": records.input,
        "user": records.user,
        "now": records.now,
        "context": records.context,
        "results": results,
        "calls": calls,
        "refusals": refusals,
    }
