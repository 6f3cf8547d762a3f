"""The message that carries out a command."""

from callsheet.contracts import messages as m
from callsheet.contracts.tools import REMEMBER
from callsheet.contracts.values import JsonObject, as_text, digest
from callsheet.engine import commands as c
from callsheet.engine.offers import offer
from callsheet.engine.records import records_of, told_outputs
from callsheet.engine.state import Call, State


def request_for(state: State, command: c.ActorCommand) -> m.Request:
    definition = state.definition
    if isinstance(command, c.RecallFacts):
        return m.Recall(caller=state.caller, about=" ".join(map(as_text, state.input.values())))
    if isinstance(command, c.RunTool):
        return _tool_request(state, state.call(command.call))
    if isinstance(command, c.ReconcileWrite):
        return m.Reconcile(ended=command.ended, **_about(state, state.call(command.call)))
    task = state.tasks[command.task]
    if isinstance(command, c.AwaitModel):
        return m.WaitForModel(task=task.name, model=task.model)
    if isinstance(command, c.AuditAnswer):
        records = records_of(state, task, with_calls=task.terms.contract.reads_calls)
        return m.Audit(
            definition=definition.digest,
            task=task.name,
            assignment=task.assignment,
            answer=task.answer,
            records=records,
        )
    return m.Plan(
        caller=state.caller,
        definition=definition.digest,
        task=task.name,
        assignment=task.assignment,
        brief=task.brief,
        model=task.model,
        step=command.step,
        attempt=command.attempt,
        tokens_left=state.tokens_left,
        input=state.input_of(task),
        context=told_outputs(state, task),
        facts=state.facts or [],
        turns=task.turns,
        offer=offer(state, task) if definition.models[task.model].narrow else None,
    )


def _tool_request(state: State, call: Call) -> m.Execute | m.Remember:
    if call.tool == REMEMBER.name:
        # An item may be a model's words, so it does not count as the user's input.
        records = records_of(state, state.tasks[call.task]).model_copy(
            update={"input": state.input}
        )
        return m.Remember(caller=state.caller, call=call.id, records=records, **call.args)
    spec = state.definition.tools[call.tool]
    return m.Execute(
        epoch=state.epoch,
        signature=spec.signature,
        write=call.writes,
        timeout=spec.timeout,
        **_about(state, call),
    )


def _about(state: State, call: Call) -> JsonObject:
    # By what is asked, so that the key stays the same when a model proposes the call again.
    # It moves on with each success of the tool, so that a wanted repeat is not taken for a retry.
    done = state.returned[call.tool]
    return {
        "caller": state.caller,
        "call": call.id,
        "tool": call.tool,
        "args": call.args,
        "role": state.tasks[call.task].terms.agent,
        "idempotency_key": digest(state.caller.run_id, call.tool, call.args, done),
    }
