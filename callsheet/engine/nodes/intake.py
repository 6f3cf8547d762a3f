"""The root. Each of the user's messages passes it before its child takes another step.

The project's screen sees the message first, and the conversation is recalled for it.
"""

from callsheet.base.errors import Problem
from callsheet.base.values import as_text, shorten
from callsheet.contracts import events as e
from callsheet.engine.node import Failure, Node, Step, build, kind
from callsheet.engine.nodes.function import Returned, call_function
from callsheet.engine.nodes.task import Task
from callsheet.engine.policy.conversation import thread
from callsheet.engine.policy.screen import DENIED, denying_rule, screened_text
from callsheet.engine.state import State
from callsheet.roles.tree import NodeSpec


@kind("intake")
class Intake(Node):
    RUN_EVENTS = (e.Screened,)

    def __init__(self, state: State, spec: NodeSpec, task: Task | None) -> None:
        self._classifiers, self._child = spec.functions, build(state, spec.children[0])

    def step(self, state: State) -> Step:
        if not state.all_screened:
            number = state.memory.screened
            text = screened_text(state, number)
            # History is as much the caller's word as the first message is.
            history = [] if number else [each.text for each in state.accepted.history]
            return self._screen(state, f"screen:{number}", text, history)
        if state.memory.retry_text:
            slot = f"screen:retry:{state.lifecycle.stop_at}"
            return self._screen(state, slot, state.memory.retry_text, [])
        recalling = state.accepted.conversation and not state.nodes.crew_tasks[-1].finished
        if recalling and (step := self._recall(state)) is not None:
            return step
        return self._child.step(state)

    def _screen(self, state: State, slot: str, text: str, history: list[str]) -> Step:
        """The deny rules saw the `history` as the run was accepted."""
        first = state.nodes.crew_tasks[0]
        why = denying_rule(state.definition.screen, text, state.caller.user, state.input)
        for function in () if why else self._classifiers:
            step = call_function(state, first, slot, function, "\n".join([*history, text]))
            if not isinstance(step, Returned):
                return step
            passed, reason = step.value or (False, None)
            why = None if passed else shorten(as_text(reason or "The classifier refused it."), 1000)
        if not why:
            return e.Screened()
        # Which rule it was would tell its sender how to get past it.
        problem = Problem(code=DENIED, message="The request was refused by the project's screen.")
        return Failure(None, problem, detail=why)

    def _recall(self, state: State) -> Step | None:
        if not (state.memory.conversation and state.writes.recalled):
            return thread.recall(state)
        return thread.for_contracts(state) if state.nodes.crew_tasks[0].phase == "new" else None

    def accepts(self, event: e.Event) -> bool:
        return True

    def apply(self, state: State, event: e.Event) -> None:
        memory = state.memory
        if not (state.all_screened and memory.retry_text):
            memory.screened += 1
            return
        for task in state.tasks.values():
            if task.body.agent:
                task.body.agent.advise(memory.retry_text)
        memory.retry_text = None
