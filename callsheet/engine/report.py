"""A run's state, as its caller sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from pydantic_core import to_json

from callsheet.base.errors import Problem
from callsheet.base.templates import fill_path
from callsheet.base.values import Json
from callsheet.contracts import events as e
from callsheet.contracts.built_in import SEARCH_KNOWLEDGE
from callsheet.contracts.memory import Citation
from callsheet.contracts.runs import (
    Effect,
    HandledFailure,
    NotDone,
    Run,
    Status,
    TaskResult,
    Undone,
    Usage,
)
from callsheet.engine.nodes.undo import is_undone
from callsheet.engine.policy.masking import masked_run
from callsheet.engine.policy.model.causes import busy_keys
from callsheet.engine.policy.writes.not_done import not_done
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task

_STATUSES = {"new": "pending", "completed": "completed", "declined": "degraded", "failed": "failed"}
_STATUSES |= dict.fromkeys(("skipped", "blocked"), "skipped")


def report(state: State, woken: bool = False, unread: Iterable[e.Event | None] = ()) -> Run:
    """`woken` says that the run has been queued again since its last event.

    `unread` are the messages in its inbox.
    """
    waits = state.waits.shown
    for message in unread:
        if isinstance(message, e.Decided):
            waits = [each for each in waits if each.id != message.waiting_id]
        elif isinstance(message, e.StopRequested):
            waits = []
    end = None if woken else state.end
    status = end.status if end else "queued" if woken else cast(Status, state.phase)
    tasks = [each for first in state.nodes.crew_tasks for each in first.with_handlers()]
    doubted = [call for call in state.calls if call.phase == "in_doubt" and call.acts]
    run = Run(
        id=state.caller.run_id,
        crew=state.definition.name,
        version=state.accepted.version,
        status=status,
        reason=end.reason if end else _held_up(state),
        output=end.output if end else None,
        tasks=[_task_result(state, task, status) for task in tasks],
        failures=[_handled(state, each) for each in state.nodes.failures],
        undone=[_undone(state, each) for each in state.nodes.undos.ended.values() if each.undone],
        effects=effects(state),
        unknown_effects=[
            Effect(tool=c.tool, args=c.args, result=None)
            for c in (*state.writes.changes, *doubted)
            if c.phase in ("unknown", "in_doubt")
        ],
        not_done=[
            NotDone(
                tool=call.tool,
                args=call.args,
                reason=call.problem,
                by_person=call.attempt.by_person,
            )
            for call in not_done(state, state.calls)
            if call.problem
        ],
        unverified=list(
            dict.fromkeys(
                x for t in state.tasks.values() if t.accepted for x in t.accepted.unverified
            )
        ),
        files={
            fill_path(path, state.input_of(task)): _content(task.accepted.output)
            for task in state.tasks.values()
            if task.accepted
            and task.assignment.kind == "task"
            and (path := task.spec.contract.output_file)
        },
        waiting=waits[0] if waits else None,
        waits=waits,
        usage=Usage(
            model_calls=state.usage.model_calls,
            tool_calls=state.usage.tool_calls,
            prompt_tokens=state.usage.prompt_tokens,
            completion_tokens=state.usage.completion_tokens,
            cached_tokens=state.usage.cached_tokens,
            cost=state.usage.cost if state.usage.model_calls else None,
        ),
    )
    return masked_run(state, run)


def _held_up(state: State) -> Problem | None:
    hint = "If that run waits for a decision, decide on it first."
    return next((Problem(code="key_busy", message=f"{x} {hint}") for x in busy_keys(state)), None)


def effects(state: State) -> list[Effect]:
    made = (call for call in state.calls if call.acts and call.phase == "returned")
    return [
        Effect(tool=c.tool, args=c.args, result=c.result, by_person=c.attempt.by_person)
        for c in made
    ]


def _sources(task: Task) -> list[Citation]:
    """The passages that its model was given."""
    briefing = task.body.agent and task.body.agent.view.briefing
    places = [(each.file, each.place) for each in (briefing.passages if briefing else ())]
    for call in task.calls.below:
        if call.tool == SEARCH_KNOWLEDGE.name and call.succeeded:
            places += [(each["file"], each["place"]) for each in call.result]
    return [Citation(file=file, place=place) for file, place in dict.fromkeys(places)]


def _handled(state: State, failed: e.TaskFailed) -> HandledFailure:
    by = handler.assignment.task if (handler := state.tasks[failed.task].handler) else None
    return HandledFailure(task=failed.task, reason=failed.reason, handled_by=by)


def _undone(state: State, ended: e.UndoEnded) -> Undone:
    undoer, name = state.tasks[ended.task], state.nodes.undos.started[ended.task].task
    tool = undoer.spec.contract.tool or ""
    args = next((each.args for each in reversed(undoer.calls.own) if each.tool == tool), None)
    return Undone(task=name, tool=tool, args=args, by=ended.by)


def _task_result(state: State, task: Task, run_status: Status) -> TaskResult:
    name, undone = task.assignment.task, state.nodes.undos.ended and is_undone(state, task)
    status: Json = "undone" if undone else _STATUSES.get(task.phase, run_status)
    if task.phase == "new" and state.nodes.undos.final:  # No resume can start it.
        status = "skipped"
    if accepted := task.accepted:
        found = accepted.model_dump(include={"outcome", "output", "evidence", "dropped"})
        for field, cited in accepted.evidence.items():
            if not cited.run_id and any(state.call(n).attempt.by_person for n in cited.calls):
                found["evidence"][field]["by_person"] = True
        return TaskResult(name=name, status=status, sources=_sources(task), **found)
    return TaskResult(name=name, status=status)


def _content(output: Json) -> str:
    return output if isinstance(output, str) else to_json(output, indent=2).decode()
