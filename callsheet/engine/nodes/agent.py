"""A role's turns with a model, under its task's contract."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, cast

from callsheet.base.errors import Problem
from callsheet.base.values import Json
from callsheet.contracts import events as e
from callsheet.contracts.built_in import FIND_TOOLS, HAND_OFF, READ_RESULT, STOP
from callsheet.contracts.messages import Answered, Called, Corrected, Garbled, Responded, Turn
from callsheet.engine import codes, commands as c
from callsheet.engine.node import Failure, Moves, Step, kind, together
from callsheet.engine.nodes.review import as_answer
from callsheet.engine.nodes.task import Body, Task
from callsheet.engine.nodes.tool import Call
from callsheet.engine.policy import budget, outages
from callsheet.engine.policy.calls import delegation
from callsheet.engine.policy.conversation import thread
from callsheet.engine.policy.model import context, forced, loops, retries
from callsheet.engine.state import State
from callsheet.roles.agents import agent_of
from callsheet.roles.tree import NodeSpec

_WHILE_THINKING = (
    *(e.ReplyUnreadable, e.ModelFailed, e.ModelSwitched, e.ModelWarned),
    *(e.TaskBriefed, e.ContextCut, e.ThreadCut, e.HandedOff, e.ToolsWithheld),
)


@dataclass(slots=True, eq=False)
class PromptView:
    """What the model is shown, where that is not everything."""

    briefing: e.TaskBriefed | None = None
    found: list[str] = field(default_factory=list)  # By `find_tools`.
    cut: e.ContextCut | None = None
    down: list[str] = field(default_factory=list)  # Tools that are not offered.
    open_at: int = -1  # A cache: after so many turns, no step was forced.


@dataclass(slots=True, eq=False)
class RetryState:
    """What has gone wrong for an agent, and counts against its limits. A resume resets it."""

    failures: list[e.ModelFailed] = field(default_factory=list)  # Since the last reply.
    rejections: list[list[Problem]] = field(default_factory=list)  # Since a tool last ran.
    warned: dict[str, int] = field(default_factory=dict)  # A warning's code: calls made by then.
    steps_before: int = 0  # Those that an earlier budget paid for.


@kind("agent")
class Agent(Body):
    """It goes from `calling` back to `thinking` when its last call closes, with no event."""

    MOVES: ClassVar[Moves] = {
        "thinking": dict.fromkeys(_WHILE_THINKING, "thinking")
        | {
            e.CallsProposed: "calling",
            e.ReadForced: "calling",
            e.AnswerProposed: "auditing",
            e.AnswerForced: "auditing",
            e.AnswerReplaced: "auditing",
            e.ModelLoading: "loading",
            e.ModelQueued: "queued",
            e.TaskDeclined: "finished",
        },
        "loading": {e.ModelLoaded: "thinking", e.ModelFailed: "thinking"},
        "queued": {e.ModelAdmitted: "thinking", e.ModelFailed: "thinking"},
        "auditing": {
            e.AnswerAccepted: "finished",
            e.AnswerHeld: "answered",
            e.AnswerRejected: "thinking",
        },
        "answered": {e.AnswerRejected: "thinking", e.AnswerReplaced: "auditing"},
    }

    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        self.task, self.agent = cast(Task, task), self
        self.phase, self.model, self.steps = "thinking", self.task.spec.role.llm, 0
        self.turns: list[Turn] = []
        self.calls: list[Call] = []  # Those that the model has proposed.
        self.open: deque[Call] = deque()  # Not yet closed and settled.
        self.answer: Json = None
        self.ending: Call | None = None  # A call that stops the task, or whose result answers it.
        self.successor: str | None = None  # The role that it has just handed off to.
        self.view, self.retry = PromptView(), RetryState()

    @property
    def searchable(self) -> list[str]:
        cut, spec = self.view.cut, self.task.spec
        return spec.spare if cut and cut.max_tools else spec.searchable

    @property
    def stopping(self) -> Call | None:
        return self.ending if self.ending and self.ending.spec is STOP else None

    def step(self, state: State) -> Step:
        match self.phase:
            case "calling":
                return together(self._advance_calls(state))
            case "auditing":
                return delegation.undelivered(self) or [c.AuditAnswer(self.task.name, self.steps)]
            case "loading":
                return [c.AwaitModel(self.task.name)]
            case "queued":
                return [c.AwaitPlace(self.task.name)]
        return self._think(state)

    def _think(self, state: State) -> Step:
        task, cut = self.task, self.view.cut
        if call := self.ending:
            if self.stopping:
                return e.TaskDeclined(task=task.name, reason=call.args["reason"])
            return e.AnswerReplaced(
                task=task.name, answer=as_answer(task, call.result), by=call.tool
            )
        if self.successor:
            return e.HandedOff(task=task.name, role=self.successor)
        trouble: e.Event | Failure | None = (
            retries.too_many_rejections(self)
            or loops.looping(self)
            or retries.after_model_failure(state, self)
        )
        if trouble:
            return trouble
        if context.needs_briefing(state, self):
            return [c.BriefTask(task.name)]
        if taken := forced.forced_step(state, self):
            return taken
        step = cut and cut.summary and task.summarize(state, context.slot_of(cut), cut.summary)
        if step := step or thread.summarize(state, task):
            return step
        attempt = len(self.retry.failures)
        return (
            budget.spent(state, self)
            or budget.wrap_up(state, self)
            or [c.AskModel(task.name, self.steps, attempt, retries.pause(self))]
        )

    def _advance_calls(self, state: State) -> Iterator[Step]:
        """Neighbouring reads run side by side. Any other call runs alone, in its turn."""
        for index, call in enumerate(self.open):
            alone = not call.side_by_side(state)
            if alone and index:
                return
            yield call.step(state)
            if alone:
                return

    def apply(self, state: State, event: e.Event) -> None:
        super().apply(state, event)
        loading, retry = state.clock.loading, self.retry
        (loading.add if self.phase in ("loading", "queued") else loading.discard)(self.task.name)
        thought = None
        for reply in e.replies_in(event):
            state.usage.count(reply)
        if isinstance(event, e.ModelReplied):
            self._count(state, event)
            thought = event.thought
        match event:
            case e.CallsProposed() | e.ReadForced():
                numbered = dict(enumerate(event.calls, start=state.calls.next_id))
                made = [
                    Call.propose(state, self.task, each.tool, each.args) for each in event.calls
                ]
                self.calls += made
                self.open += made
                self.turns.append(Called(calls=numbered, thought=thought))
            case e.AnswerProposed() | e.AnswerForced():
                self.answer = event.answer
                self.turns.append(Answered(answer=event.answer, thought=thought))
            case e.AnswerReplaced():
                self.answer, self.ending = event.answer, None
            case e.ReplyUnreadable():
                self.turns += [Garbled(text=event.text), Corrected(problems=[event.problem])]
                retry.rejections.append([event.problem])
                if event.problem.code != "invalid_call":  # Anything else may have been an answer.
                    self._withdraw_writes()
            case e.AnswerRejected():
                self.turns.append(Corrected(problems=event.problems))
                # Guardrails have their own count, and a reviewer has only the budget.
                counts = (
                    not self.task.review.verified or event.problems[0].code == codes.FALSE_CLAIM
                )
                retry.rejections = [*retry.rejections, event.problems] if counts else []
                self._withdraw_writes()
            case e.ModelWarned():
                self.turns.append(Corrected(problems=[event.problem]))
                retry.warned[event.problem.code] = len(self.calls)
            case e.ToolsWithheld():
                outages.apply(self, event)
            case e.ModelFailed():
                retry.failures.append(event)
                state.clock.replies_at.append(state.now)
            case e.ModelQueued(refused=True):
                state.clock.replies_at.append(state.now)
            case e.ModelSwitched():
                state.fallbacks.append(f"the model '{event.model}' stood in for '{self.model}'")
                self.model, retry.failures, self.view.cut = event.model, [], None
            case e.HandedOff():
                self.hand_to(state, event.role)
            case e.TaskBriefed():
                self.view.briefing = event
            case e.ContextCut():
                self.view.cut = event
            case e.ThreadCut() if event.cut.first >= state.memory.cuts[-1].first:
                state.memory.cuts.append(event.cut)

    def hand_to(self, state: State, role: str) -> None:
        """The turns stay. All that was the other role's goes, as does a cut for another model."""
        task = self.task
        task.assignment = task.assignment.model_copy(update={"role": role})
        task.spec = agent_of(task.definition, task.assignment, state.caller.user)
        cut = self.view.cut if task.spec.role.llm == self.model else None
        self.model, self.successor = task.spec.role.llm, None
        self.view = PromptView(cut=cut and cut.model_copy(update={"max_tools": None}))

    def _count(self, state: State, event: e.ModelReplied) -> None:
        self.steps += 1
        self.task.payer.allowance.spent += 1
        self.retry.failures = []
        state.clock.replies_at.append(state.now)

    def _withdraw_writes(self) -> None:
        made = (call for call in self.task.calls.below if call.succeeded or call.phase == "unknown")
        self.task.calls.withdrawn |= {call.tool for call in made if call.writes}

    def on_closed(self, state: State, call: Call) -> None:
        """The model hears of a reply's calls in the order that it made them, however they ended."""
        if call.succeeded and call.spec is FIND_TOOLS:
            found = self.view.found
            found += [each["tool"] for each in call.result if each["tool"] not in found]
        if call.succeeded and call.spec is STOP:
            self.ending = call
        if call.succeeded and call.tool == HAND_OFF:
            self.successor = call.args["to"]
        if call not in self.open:
            return
        self.open.remove(call)
        if self.open:
            return
        self.phase = "thinking"
        size = next(len(turn.calls) for turn in reversed(self.turns) if isinstance(turn, Called))
        calls = self.calls[-size:]
        for each in calls:
            paged = each.spec is READ_RESULT or each.spec is FIND_TOOLS
            response = context.response_to(state, each)
            self.turns.append(
                Responded(call=each.id, tool=each.tool, response=response, paged=paged)
            )
            if each.succeeded and each.spec and each.spec.result_as_answer and not self.stopping:
                self.ending = each
        # A reply counts as rejected when all of its calls were refused.
        problems = [each.problem for each in calls if each.problem and each.phase == "refused"]
        if any(each.phase in ("returned", "failed", "unknown") for each in calls):
            self.retry.rejections = []
        elif len(problems) == size and all(each.code not in codes.BLAMELESS for each in problems):
            self.retry.rejections.append(problems)

    def resume(self, state: State, event: e.RunResumed) -> None:
        looped = {loops.LOOP: len(self.calls)} if loops.LOOP in self.retry.warned else {}
        self.retry = RetryState(warned=looped, steps_before=self.steps)
        self.advise(event.text)

    def advise(self, text: str | None) -> None:
        """Pass on the text that came with a retry, if this agent is the one that tries again."""
        if text and self.phase == "thinking" and self.task.phase == "working":
            self.turns.append(Corrected(problems=[Problem(code="review", message=text)]))
