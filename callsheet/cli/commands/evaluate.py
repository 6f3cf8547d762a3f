"""`callsheet eval`."""

import contextlib
import os
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli import common
from callsheet.cli.terminal import emit, note, one_line, say

if TYPE_CHECKING:
    from callsheet.api.evals import Report


@contextlib.contextmanager
def _own_environment() -> Iterator[None]:
    """So that one version's .env does not stand in for the other's."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]


def _report(
    project: Path, model: str | None, file: Path, count: int, quiet: bool, inline: bool
) -> "Report":
    from callsheet.api.evals import Report, Trial, TrialRunner, read_suite
    from callsheet.api.local import open_local
    from callsheet.cli.connect import Target
    from callsheet.store.local import local_server
    from callsheet.store.redis.connection import Address

    label, trials = " ".join(filter(None, [str(project), model])), dict[str, list[Trial]]()
    with _own_environment(), tempfile.TemporaryDirectory() as folder:
        compiled = common.checked(project, model)
        suite, setup = read_suite(file, compiled)
        compiled = replace(
            compiled, settings=compiled.settings.model_copy(update={"webhook": None})
        )
        with local_server(Path(folder), common.progress) as url:
            address = Address(url, "eval", secrets.token_bytes(32))
            thread = open_local(compiled, common.progress, ray=not inline, address=address)
            with contextlib.closing(thread), Target(compiled, {}, inline).running_tools():
                runner = TrialRunner(thread, setup)
                for case in suite.cases:
                    trials[case.name] = [runner.trial(case) for _ in range(count)]
                    if not quiet:
                        _show_case(case.name, [each.misses for each in trials[case.name]])
    return Report(label=label, trials=trials)


def _show_case(name: str, trials: list[list[str]]) -> None:
    passed = trials.count([])
    note((f"{passed}/{len(trials)} ", "green" if passed == len(trials) else "red"), one_line(name))
    for miss, count in Counter(miss for each in trials for miss in each).most_common(3):
        note((f"    {count}× {one_line(miss)}", "dim"))


def _saved(file: Path) -> "Report":
    from pydantic_core import from_json

    from callsheet.api.evals import Report
    from callsheet.base.errors import InvalidInput
    from callsheet.cli.files import read_text

    try:
        return Report.model_validate(from_json(read_text(file))["report"])
    except (ValueError, LookupError, TypeError):
        raise InvalidInput(f"{file} is not the output of `callsheet eval --json`.") from None


def evaluate(
    cases: Annotated[Path, typer.Argument(help="Cases: YAML, JSON or a table.")],
    project: common.ProjectOption = Path(),
    count: Annotated[int, typer.Option("-k", min=1, max=1000, help="Trials of each case.")] = 3,
    model: common.Model = None,
    against: Annotated[Path | None, typer.Option(help="The version to compare with.")] = None,
    against_model: Annotated[str | None, typer.Option(help="The model to compare with.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier --json to compare with.")
    ] = None,
    tolerance: Annotated[float, typer.Option(min=0, max=1, help="The fall to accept.")] = 0,
    least: Annotated[
        float | None, typer.Option("--min", min=0, max=1, help="The lowest pass^1 to accept.")
    ] = None,
    inline: common.Inline = False,
    as_json: common.AsJson = False,
) -> None:
    """Run each case k times, with the project's real tools. Exits with 1 on a regression."""
    from callsheet.api.evals import read_suite, regressions
    from callsheet.base.errors import InvalidInput
    from callsheet.serve.cluster import local_ray

    with common.reported(as_json):
        other = [(against or project, against_model or model)] * bool(against or against_model)
        if other and baseline:
            raise InvalidInput("Compare with --baseline, or with --against and --against-model.")
        before = _saved(baseline) if baseline else None
        for folder, choice in [*other, (project, model)]:  # All faults come before any trial.
            with _own_environment():
                read_suite(cases, common.checked(folder, choice))
        with contextlib.nullcontext() if inline else local_ray():
            before = _report(*other[0], cases, count, as_json, inline) if other else before
            now = _report(project, model, cases, count, as_json, inline)
    found = regressions(now, before, tolerance) if before else []
    if now.figures["pass_1"] < (floor := least if least is not None else 0 if before else 1):
        found.append(f"pass^1 is below {floor:.0%}")
    if as_json:
        compared = before and {"figures": before.figures, "report": before.model_dump()}
        emit(
            {
                "figures": now.figures,
                "regressions": found,
                "report": now.model_dump(),
                "baseline": compared,
            }
        )
    else:
        _show([each for each in (before, now) if each], found)
    raise typer.Exit(1 if found else 0)


def _show(reports: list["Report"], found: list[str]) -> None:
    say(("pass^1  pass^k  tokens    p50 s   p95 s", "bold"))
    for report in reports:
        pass_1, pass_k, tokens, p50, p95 = report.figures.values()
        figures = f"{pass_1:6.0%}  {pass_k:6.0%}  {tokens:6,.0f}  {p50:7.2f} {p95:7.2f}"
        say(f"{figures}  {one_line(report.label)}")
    for each in found:
        say(("regression: ", "bold red"), one_line(each))
