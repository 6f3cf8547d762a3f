"""A run in words: its events, live or afterwards, and its result."""

import sys
from datetime import datetime

from callsheet.base.values import Json, as_text, dumps, shorten
from callsheet.cli.terminal import Part, note, one_line, say
from callsheet.contracts import events as e
from callsheet.contracts.chat.pieces import Piece
from callsheet.contracts.runs import Run, Waiting
from callsheet.engine.narration import STATUS_STYLES, invocation, lines_for

MAX_WAITS = 20


def narrate(event: e.Event, everything: bool) -> list[list[Part]]:
    """`everything` adds the bookkeeping that live progress leaves out, and cuts nothing short."""
    limit = 10**7 if everything else 300
    return [
        [(f"{label:<10}", style), (shorten(one_line(text), limit), "" if label else style)]
        for label, style, text in lines_for(event, everything)
    ]


def describe_wait(waiting: Waiting) -> list[str]:
    lines = [f"{waiting.kind.replace('_', ' ')}: {waiting.message}"]
    if not waiting.for_a_person and waiting.expires:
        until = datetime.fromtimestamp(waiting.expires).astimezone().isoformat(" ", "seconds")
        lines.append(f"  {f'key {dumps(waiting.key)}, ' if waiting.key else ''}until {until}")
    if waiting.tool and not waiting.calls:
        lines.append(f"  {invocation(waiting.tool, waiting.args or {})}")
    if waiting.output is not None:
        lines.append(_readable(waiting.output))
    if waiting.approved_by:
        lines.append(f"  approved so far by {', '.join(waiting.approved_by)}")
    return lines


def resume_command(run_id: str, waiting: Waiting, options: str) -> str:
    """The command names the wait, so that running it twice does not decide the next one."""
    choices = "|".join(waiting.decisions)
    result = " [--result JSON]" if "happened" in waiting.decisions else ""
    return f"callsheet resume {run_id} {choices}{result} {options} --waiting-id {waiting.id}"


class LiveReply:
    """Shows a run's pieces as they come. Tools are named only at a terminal."""

    def __init__(self, name_tools: bool) -> None:
        self._name_tools, self._mid_line = name_tools and sys.stderr.isatty(), False
        self.shown: set[str] = set()  # The runs of which any text has been.

    def __call__(self, piece: Piece) -> None:
        if piece.text and not piece.structured:
            say(piece.text if self._mid_line else piece.text.lstrip(), end="")
            self._mid_line = True
            self.shown.add(piece.run_id)
        elif self._mid_line:
            self._mid_line = False
            say()
        if piece.status == "started" and self._name_tools:
            note((f"{piece.tool} …", "dim"))


def show_reply(run: Run, options: str, streamed: bool = False) -> None:
    for waiting in run.waits:
        say(waiting.message)
        if waiting.for_a_person and (not waiting.for_the_user or waiting != run.waiting):
            note((resume_command(run.id, waiting, options), "dim"))
    if run.output is not None and not (streamed and run.status in ("completed", "degraded")):
        say(_readable(run.output))
    if run.reason:
        say((f"{run.status}: {run.reason.message}", STATUS_STYLES[run.status]))
    _show_caveats(run)


def _show_caveats(run: Run) -> None:
    for failure in run.failures[:MAX_WAITS]:
        how = f"went to {failure.handled_by}" if failure.handled_by else "skipped"
        say((how, "bold yellow"), f": {one_line(failure.reason.message)}")
    if run.undone:
        say(("undone", "bold"))
    for undone in run.undone:
        say(f"  {undone.task}, by {undone.by or invocation(undone.tool, undone.args or {})}")
    if run.not_done:
        say(("not done", "bold yellow"))
    for each in run.not_done:
        why = f"  {each.reason.code}: {one_line(each.reason.message)}"
        say(f"  {invocation(each.tool, each.args)}", (why, "yellow"))
    if run.unverified:
        say(("unverified", "bold yellow"), f": {'; '.join(run.unverified)}")


def show_result(run: Run) -> None:
    usage = run.usage
    tokens = usage.prompt_tokens + usage.completion_tokens
    cost = f"model calls: {usage.model_calls}, tool calls: {usage.tool_calls}, tokens: {tokens:,}"
    cost += "" if usage.cost is None else f", cost: {usage.cost:.4f}"
    say((run.status, f"bold {STATUS_STYLES.get(run.status, '')}"), (f"  {run.id}  {cost}", "dim"))
    if run.reason:
        say(f"{run.reason.code}: {run.reason.message}")
    for waiting in run.waits[:MAX_WAITS]:
        for line in describe_wait(waiting):
            say(line)
    if more := run.waits[MAX_WAITS:]:
        say(f"and {len(more):,} more waits, which --json lists")
    for task in run.tasks:
        if task.evidence:
            outcome = task.outcome and task.outcome.replace("_", " ")
            say((task.name, "bold"), f": {outcome}" if outcome else "")
        for name, found in task.evidence.items():
            if name == "outcome" and not found.path:
                why = f"{found.value['code']}: {one_line(found.value['message'])}"
                say(f"  {found.tool} was refused as {why}  ", ("on record", "green"))
                continue
            path = ".".join(filter(None, [found.tool, found.path]))
            weaker = f"a person's word for {path}" if found.by_person else found.fallback
            told = (weaker, "yellow") if weaker else (f"verified by {path}", "green")
            say(f"  {name} = {dumps(found.value)}  ", told)
        for source in task.sources:
            say((f"  read {source.file}, {source.place}", "dim"))
    unsure = run.waiting or run.unknown_effects
    say(("effects", "bold"), "" if run.effects else ": none known" if unsure else ": none")
    for effect in run.effects:
        say(f"  {invocation(effect.tool, effect.args)}")
    for effect in run.unknown_effects:
        say(f"  {invocation(effect.tool, effect.args)}", ("  outcome unknown", "red"))
    _show_caveats(run)
    if run.output is not None:
        say("\n", _readable(run.output))


def _readable(output: Json) -> str:
    if isinstance(output, dict):
        return "\n".join(f"{name}: {as_text(value)}" for name, value in output.items())
    return as_text(output)
