"""An ended run's journal as OpenTelemetry spans, in the GenAI conventions, without any content.

They are made afterwards, so a run that has been on several runners is still one whole trace.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from callsheet.base.tracing import call_span, model_span, span_id
from callsheet.base.values import JsonObject
from callsheet.contracts import events as e
from callsheet.engine.nodes.function import FunctionCall
from callsheet.engine.state import State
from callsheet.telemetry.measures import purpose_of
from callsheet.telemetry.verdicts import standard_code

_RUN = "run"


@dataclass
class _Span:
    name: str
    parent: str | None
    operation: str
    subject: str
    start: float
    end: float
    attributes: JsonObject
    error: str | None = None


def _of_event(
    state: State, entry: e.Entry, steps: Counter[str], tries: Counter[str]
) -> _Span | None:
    """`steps` and `tries` count along, to name each span as the `traceparent` that was sent."""
    event, times = entry.event, (entry.at - (entry.took or 0), entry.at)
    problem = getattr(event, "problem", None)
    if isinstance(event, e.ModelSwitched):
        tries[event.task] = 0
    if isinstance(event, e.ModelReplied | e.ModelFailed):
        name = model_span(event.task, steps[event.task], tries[event.task])
        model = event.real_name or event.model
        attributes: JsonObject = {
            "gen_ai.request.model": model,
            "callsheet.model": event.model,
            "callsheet.purpose": purpose_of(state.tasks[event.task]),
        }
        if isinstance(event, e.ModelFailed):
            tries[event.task] += 1
            return _Span(
                name, f"task:{event.task}", "chat", model, *times, attributes, event.problem.code
            )
        steps[event.task], tries[event.task] = steps[event.task] + 1, 0
        attributes["gen_ai.usage.input_tokens"] = event.prompt_tokens
        if event.cached_tokens:
            attributes["gen_ai.usage.cache_read.input_tokens"] = event.cached_tokens
        attributes["gen_ai.usage.output_tokens"] = event.completion_tokens
        return _Span(name, f"task:{event.task}", "chat", model, *times, attributes)
    if isinstance(event, e.ToolEnded) and entry.took is not None:
        call = state.invocation(event.call)
        attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": str(call.id)}
        tries[name := call_span(call.id)] += 1  # A write in doubt is heard of again.
        if tries[name] > 1:
            name += f":{entry.seq}"
        parent = _RUN if isinstance(call, FunctionCall) else f"task:{call.task}"
        return _Span(
            name,
            parent,
            "execute_tool",
            call.tool,
            *times,
            attributes,
            problem and standard_code(problem.code),
        )
    if isinstance(event, e.FactsRecalled):
        return _Span("recall", _RUN, "retrieval", "memory", *times, {}, problem and problem.code)
    if isinstance(event, e.TaskBriefed):
        return _Span(
            f"brief:{event.task}", f"task:{event.task}", "retrieval", "knowledge", *times, {}
        )
    return None


def _spans(state: State, entries: Sequence[e.Entry]) -> Iterator[_Span]:
    steps, tries, tasks = Counter[str](), Counter[str](), dict[str, list[float]]()
    for entry in entries:
        if span := _of_event(state, entry, steps, tries):
            yield span
        if isinstance(entry.event, e.TaskEvent):
            tasks.setdefault(entry.event.task, [entry.at, entry.at])[1] = entry.at
    for name, (start, end) in tasks.items():
        task = state.tasks[name]
        attributes = {"gen_ai.agent.name": task.spec.name, "callsheet.task": name}
        parent = f"task:{task.parent.name}" if task.parent else _RUN
        yield _Span(f"task:{name}", parent, "invoke_agent", task.spec.name, start, end, attributes)
    crew, ended = state.definition.name, state.end
    facts = {"gen_ai.workflow.name": crew, "callsheet.status": ended and ended.status}
    error = ended.reason.code if ended and ended.reason and ended.status == "failed" else None
    yield _Span(_RUN, None, "invoke_workflow", crew, state.clock.began, state.now, facts, error)


class Spans:
    """It sends them where OpenTelemetry's own variables say."""

    def __init__(self) -> None:
        self._processor = BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=50_000)
        name = os.environ.get("OTEL_SERVICE_NAME") or "callsheet"
        self._resource = Resource.create({"service.name": name})
        self._scope = InstrumentationScope("callsheet")

    def export(self, state: State, entries: Sequence[e.Entry]) -> None:
        """Of a run that was resumed, only what has ended since its last end."""
        since = max((x.at for x in entries[:-1] if isinstance(x.event, e.RunEnded)), default=0)
        run_id, outer = state.caller.run_id, state.accepted.traceparent
        trace, flags = int(state.caller.trace_id, 16), TraceFlags(TraceFlags.SAMPLED)

        def context(span: str) -> SpanContext:
            return SpanContext(trace, int(span, 16), is_remote=False, trace_flags=flags)

        for span in (each for each in _spans(state, entries) if each.end > since):
            parent = span_id(run_id, span.parent) if span.parent else outer and outer[36:52]
            own = {"gen_ai.operation.name": span.operation, "callsheet.run.id": run_id}
            if span.operation in ("chat", "invoke_agent"):
                own["gen_ai.provider.name"] = "callsheet"
            if span.error:
                own["error.type"] = span.error
            self._processor.on_end(
                ReadableSpan(
                    name=f"{span.operation} {span.subject}",
                    context=context(span_id(run_id, span.name)),
                    parent=context(parent) if parent else None,
                    resource=self._resource,
                    attributes=own | span.attributes,
                    kind=SpanKind.CLIENT if span.operation == "chat" else SpanKind.INTERNAL,
                    status=Status(StatusCode.ERROR if span.error else StatusCode.UNSET),
                    start_time=int(span.start * 1e9),
                    end_time=int(span.end * 1e9),
                    instrumentation_scope=self._scope,
                )
            )

    def flush(self) -> None:
        self._processor.force_flush()
