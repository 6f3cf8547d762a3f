"""The part of the fold that applies a task's events."""

from callsheet.base.values import Json
from callsheet.contracts import events as e
from callsheet.contracts.messages import Answered, Called, Corrected, Garbled
from callsheet.contracts.tasks import ITEM, Assignment
from callsheet.engine.state import Call, State, Task
from callsheet.engine.text import claims
from callsheet.engine.transitions import TASK
from callsheet.roles.agents import agent_of

GUARDRAIL_FAILED = "guardrail_failed"
FALSE_CLAIM = "false_claim"


def add_task(state: State, name: str, assignment: Assignment, parent: Task | None = None) -> Task:
    terms = agent_of(state.definition, assignment, state.caller.user)
    task = Task(name, len(state.tasks), assignment, terms, terms.role.llm, parent)
    task.item = parent.item if parent else {}
    state.tasks[name] = task
    return task


def add_subtask(state: State, parent: Task, suffix: str, **assigned: Json) -> Task:
    assignment = Assignment(task=parent.assignment.task, **assigned)
    return add_task(state, parent.name + suffix, assignment, parent)


def add_call(state: State, task: Task, call: Call) -> Call:
    state.calls.append(call)
    state.open[call.id] = call
    for each in () if call.hook else task.lineage():
        each.below.append(call)
    return call


def apply_to_task(state: State, task: Task, event: e.TaskEvent, at: float) -> None:
    task.phase = TASK[task.phase][type(event)]
    (state.loading.add if task.phase == "loading" else state.loading.discard)(task.name)
    if isinstance(event, e.ModelReplied):
        task.steps += 1
        task.payer.spent += 1
        task.failures = []
        state.model_calls += 1
        state.prompt_tokens += event.prompt_tokens
        state.completion_tokens += event.completion_tokens
    if isinstance(event, e.ModelReplied | e.ModelFailed):
        state.replies_at.append(at)
    _converse(state, task, event)
    _branch(state, task, event)
    match event:
        case e.TaskStarted():
            task.seconds_at_start = state.deadline - at if state.deadline else state.seconds_left
        case e.TaskSkipped():
            task.blocked = event.after is not None
        case e.TaskBriefed():
            task.briefing = event
        case e.ContextCut():
            task.cut = event
        case e.AnswerHeld():
            task.verified = event
        case e.ClaimCleared() if task.verified:
            task.verified = task.verified.model_copy(update={"question": None})
            task.unchecked = event.unchecked
        case e.GuardrailPassed():
            task.passed += 1
        case e.AnswerReplaced():
            task.passed = task.passed + 1 if task.verified else 0
            task.answer, task.answering, task.verified = event.answer, None, None
        case e.AnswerAccepted() | e.TaskDeclined():
            task.accepted = event if isinstance(event, e.AnswerAccepted) else None
            task.blocked = not task.accepted
            if task.parent:
                task.parent.unfinished.pop(task.name, None)
        case e.HookCalled():
            spec = state.definition.tools[event.tool]
            call = Call(len(state.calls) + 1, task.name, event.tool, event.args, spec, "allowed")
            call.hook, call.nth, call.checked = True, state.returned[event.tool], [spec.guards]
            task.hooks[event.slot] = add_call(state, task, call)
        case e.ModelFailed():
            task.failures.append(event)
        case e.ModelSwitched():
            state.fallbacks.append(f"the model '{event.model}' stood in for '{task.model}'")
            task.model, task.failures, task.cut = event.model, [], None


def _converse(state: State, task: Task, event: e.TaskEvent) -> None:
    """The events that are a turn of the task's conversation."""
    match event:
        case e.CallsProposed():
            numbered = dict(enumerate(event.calls, start=len(state.calls) + 1))
            for number, each in numbered.items():
                call = Call(number, task.name, each.tool, each.args, task.tools.get(each.tool))
                task.calls.append(add_call(state, task, call))
                task.open.append(call)
            task.turns.append(Called(calls=numbered))
        case e.AnswerProposed():
            task.answer, task.passed = event.answer, 0
            task.unchecked = False
            task.turns.append(Answered(answer=event.answer))
        case e.ReplyUnreadable():
            task.turns += [Garbled(text=event.text), Corrected(problems=[event.problem])]
            task.rejections.append([event.problem])
            if event.problem.code != "invalid_call":  # Anything else may have been an answer.
                _withdraw_writes(task)
        case e.AnswerRejected():
            task.turns.append(Corrected(problems=event.problems))
            # Guardrails have their own count, and a reviewer has only the budget.
            counts = not task.verified or event.problems[0].code == FALSE_CLAIM
            task.rejections = [*task.rejections, event.problems] if counts else []
            task.guardrail_failures += event.problems[0].code == GUARDRAIL_FAILED
            task.verified = None
            _withdraw_writes(task)
        case e.ModelWarned():
            task.turns.append(Corrected(problems=[event.problem]))
            task.warned[event.problem.code] = len(task.calls)


def _withdraw_writes(task: Task) -> None:
    made = (call for call in task.below if call.succeeded or call.phase == "unknown")
    task.withdrawn |= {call.tool for call in made if call.writes}


def _branch(state: State, task: Task, event: e.TaskEvent) -> None:
    """The events that make subtasks."""
    match event:
        case e.TaskMapped():
            task.parts = []
            for index, item in enumerate(event.items):
                task.parts.append(add_subtask(state, task, f"[{index}]", kind="item"))
                task.parts[-1].item = {ITEM: item}
        case e.PlanRequested():
            add_subtask(state, task, "/plan", kind="plan")
        case e.PlanAdopted():
            _adopt(state, task, event)
        case e.SummaryAsked():
            add_subtask(state, task, f"/{event.slot}", kind="summary").brief = {"text": event.text}
        case e.ClaimQuestioned():
            checker = add_subtask(state, task, f"/{event.slot}", kind="claim")
            checker.brief = {"instructions": claims.INSTRUCTIONS, "question": event.question}
            checker.model = task.model
        case e.JudgeAsked() if task.verified:
            judge = add_subtask(state, task, f"/{event.slot}", kind="judge")
            judge.brief = {"rule": event.rule, "answer": task.verified.output}
    if isinstance(event, e.TaskMapped | e.PlanAdopted):
        task.unfinished = {each.name: each for each in task.parts or ()}


def _adopt(state: State, task: Task, event: e.PlanAdopted) -> None:
    if not (planner := state.tasks[f"{task.name}/plan"]).finished:
        planner.phase = "abandoned"
        state.loading.discard(planner.name)
    if event.problem:
        state.fallbacks.append(f"the fallback plan was used ({event.problem.message})")
    steps: dict[str, Task] = {}
    for step in event.steps:
        tools = None if step.tools is None else tuple(step.tools)
        steps[step.name] = add_subtask(
            state, task, f"/step:{step.name}", kind="step", role=step.agent, depth=1, tools=tools
        )
        steps[step.name].brief = {"name": step.name, "task": step.description}
    for step in event.steps:
        steps[step.name].after = [steps[name] for name in step.after]
    task.parts = list(steps.values())
