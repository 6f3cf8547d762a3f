"""`next_step(state)`: a decision to record, or else the commands that should be under way."""

from collections.abc import Iterator
from itertools import islice

from callsheet.contracts import events as e
from callsheet.engine import commands as c, hooks, people, processes, routing, screen
from callsheet.engine.branches import Step, together
from callsheet.engine.call_steps import advance_call, side_by_side, wind_down
from callsheet.engine.policy import budget, context, conversation, delegation, loops, replies
from callsheet.engine.policy.endings import shortfall
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.review import as_answer, review
from callsheet.engine.state import State, Task


def next_step(state: State) -> Step:
    if state.phase != "running":
        return []
    done = all(task.finished for task in state.crew_tasks)
    closing = _completion(state) if done else None
    if isinstance(closing, e.RunEnded):
        return closing
    if state.stop and not (state.held and state.stop_at < state.held_at):
        return _wind_down(state, state.stop)
    if state.held:
        return people.held_run(state, state.held)
    step = _advance_run(state) if closing is None else closing
    if isinstance(step, list) and state.deadline is not None:
        return [*step, c.Expire(state.deadline)]
    return step


def on_expiry(state: State, command: c.Expire) -> e.Event:
    if command.task is None:
        return budget.out_of_time(state)
    task = state.tasks[command.task]
    if task.assignment.kind == "plan" and task.parent:
        why = f"No plan was drafted in {state.definition.crew.planning.seconds:g} s."
        return processes.fallback_plan(state, task.parent, "timeout", why)
    return budget.task_out_of_time(task)


def _advance_run(state: State) -> Step:
    if (step := screen.screen(state)) is not None:
        return step
    if state.accepted.conversation and (step := _recall_conversation(state)) is not None:
        return step
    if state.definition.routes:
        found = routing.route(state)
        if isinstance(found, Task):
            return _advance(state, found)
        return [c.EnterCrew(found)] if isinstance(found, e.Routed) else found
    if (step := hooks.before_kickoff(state)) is not None:
        return step
    if state.facts is None and state.definition.remembers(state.caller.user):
        return [c.RecallFacts()]
    tasks = islice(processes.ready(state), state.definition.crew.parallel)
    return together(_advance(state, task) for task in tasks)


def _recall_conversation(state: State) -> Step | None:
    if not (talk := state.conversation) or not state.ledger:
        return [c.RecallConversation()]
    if not talk.covers or state.first_task.phase != "pending":
        return None
    return _summarize(state, state.first_task, conversation.SLOT, talk.summary)


def _summarize(state: State, task: Task, slot: str, text: str) -> Step | None:
    step = context.summary_step(state, task, slot, text)
    return _advance(state, step) if isinstance(step, Task) else step


def _advance(state: State, task: Task) -> Step:
    if task.phase == "pending":
        return processes.start(state, task)
    limit = None if task.terms.contract.for_each else task.terms.role.max_execution_time
    if task.assignment.kind == "plan":
        limit = state.definition.crew.planning.seconds
    step = _advance_task(state, task)
    # A timer alone is not work: it must not keep a person from being asked.
    return step + budget.timer(state, task, limit) if step and isinstance(step, list) else step


def _advance_task(state: State, task: Task) -> Step:
    if task.unfinished:
        parts = (t for t in task.unfinished.values() if all(each.finished for each in t.after))
        return together(_advance(state, t) for t in islice(parts, state.definition.crew.parallel))
    match task.phase:
        case "mapping":
            return processes.gathered(task)
        case "planning":
            planner = state.tasks[f"{task.name}/plan"]
            return processes.plan_verdict(state, task, planner) or _advance(state, planner)
        case "loading":
            return [c.AwaitModel(task.name)]
        case "calling":
            return together(_advance_calls(state, task))
        case "auditing":
            return delegation.undelivered(task) or [c.AuditAnswer(task.name, task.steps)]
        case "in_review" if task.verified:
            step = review(state, task, task.verified)
            return _advance(state, step) if isinstance(step, Task) else step
    return processes.split(state, task) or _think(state, task)


def _think(state: State, task: Task) -> Step:
    if call := task.stopping:
        return e.TaskDeclined(task=task.name, reason=call.args["reason"])
    if call := task.answering:
        return e.AnswerReplaced(task=task.name, answer=as_answer(task, call.result), by=call.tool)
    trouble = (
        replies.too_many_rejections(task)
        or loops.looping(task)
        or replies.model_gives_out(state, task)
    )
    if isinstance(trouble, e.StopRequested) and task.terms.contract.escalate:
        return e.RunHeld(problem=trouble.reason)
    if not trouble and context.needs_briefing(state, task):
        return [c.BriefTask(task.name)]
    cut = task.cut if not trouble and task.cut and task.cut.summary else None
    if cut and (step := _summarize(state, task, context.slot_of(cut), cut.summary)) is not None:
        return step
    pause = replies.pause(task)
    return (
        trouble
        or budget.spent(state, task)
        or budget.wrap_up(state, task)
        or [c.AskModel(task.name, task.steps, len(task.failures), pause)]
    )


def _advance_calls(state: State, task: Task) -> Iterator[Step]:
    """Neighbouring reads run side by side. Any other call runs alone, in its turn."""
    for index, call in enumerate(task.open):
        alone = not side_by_side(state, task, call)
        if alone and index:
            return
        if not call.delegate:
            yield advance_call(state, task, call)
        elif answer := call.delegate.accepted:
            yield e.ToolReturned(call=call.id, result=answer.output, source="delegate")
        else:
            yield _advance(state, call.delegate)
        if alone:
            return


def _wind_down(state: State, stop: e.StopRequested) -> Step:
    if state.open:
        return together(wind_down(state, call) for call in state.open.values())
    unavailable = stop.reason.code == replies.MODEL_UNAVAILABLE
    output = state.definition.crew.unavailable_reply if unavailable else None
    return e.RunEnded(status=stop.status, reason=stop.reason, output=output)


def _completion(state: State) -> Step:
    outputs = [task.accepted.output for task in state.crew_tasks if task.accepted]
    last = next((each for each in reversed(outputs) if each != ""), None)
    if state.crew_tasks[-1].blocked:  # An earlier task's output is not the run's answer.
        last = None
    if not isinstance(step := hooks.after_kickoff(state, last), hooks.Returned):
        return step
    output = masked_for(state, step.value)
    reason = shortfall(state)
    return e.RunEnded(
        status="degraded" if reason else "completed",
        reason=reason,
        output=output,
        masked=output != step.value,
    )
