"""Result and Retry: what a tool's return or failure means, and when it is tried again."""

import pytest

from callsheet import Partial, ToolError, tool
from callsheet.base.secrecy import for_outsiders
from callsheet.testing import answer, call
from tests.desk import events, last_said, one_task


def flaky(*outcomes, **options):
    tries = []

    @tool(**options)
    def act() -> list | Partial:
        """Act."""
        tries.append(outcome := outcomes[min(len(tries), len(outcomes) - 1)])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return act, tries


def test_an_empty_result_is_an_answer_and_not_found_is_an_outcome(start):
    act, tries = flaky([], effect="read")
    outcomes = {"not_found": {"validation_rules": ["size(results.act) == 0"]}}
    runtime = start(one_task(act, outcomes=outcomes), call("act"), answer(outcome="not_found"))
    assert (runtime.run().tasks[0].outcome, len(tries)) == ("not_found", 1)
    assert last_said(runtime.model.requests[1]).keys() == {"empty", "result"}


@pytest.mark.parametrize(
    ("effect", "error", "count", "code"),
    [
        ("read", ToolError("unavailable"), 3, "unavailable"),
        ("read", ToolError("Rate-Limit-Exceeded"), 3, "rate_limited"),
        ("read", ToolError("E17"), 3, "server_error"),
        ("read", ConnectionResetError(), 3, "unavailable"),
        ("idempotent", ToolError("rate_limited"), 3, "rate_limited"),
        ("write", ToolError("unavailable"), 3, "unavailable"),
        ("read", ToolError("MAINTENANCE"), 1, "maintenance"),
        ("read", ToolError("too_late"), 1, "too_late"),
        ("read", KeyError(), 1, "tool_error"),
        ("read", {"not": "a list"}, 1, "invalid_result"),
    ],
)
def test_only_transient_failures_that_changed_nothing_are_retried(
    start, effect, error, count, code
):
    act, tries = flaky(error, effect=effect, errors={"E17": "server_error"})
    runtime = start(one_task(act), call("act"), "ok")
    (failed,) = events(runtime, runtime.run(), "tool_failed")
    assert (len(tries), len(failed.retried) + 1, failed.problem.code) == (count, count, code)
    assert failed.unmapped == (code == "too_late")


def test_a_retry_that_succeeds_is_one_call_to_the_model(start):
    act, tries = flaky(ToolError("timeout"), [1], effect="read")
    runtime = start(one_task(act), call("act"), "ok")
    assert (runtime.run().status, len(tries), last_said(runtime.model.requests[1])) == (
        "completed",
        2,
        [1],
    )


@pytest.mark.parametrize("outcome", [ConnectionResetError(), TimeoutError(), "not a list"])
def test_a_write_that_may_have_happened_is_never_retried(start, outcome):
    act, tries = flaky(outcome)
    assert (start(one_task(act), call("act")).run().waiting.kind, len(tries)) == ("in_doubt", 1)


def test_a_write_that_reports_its_errors_lets_the_run_go_on_and_is_not_made_again(start):
    act, tries = flaky(KeyError(), on_error="report")
    runtime = start(one_task(act), call("act"), call("act"), "ok")
    run = runtime.run()
    assert (run.status, len(tries), run.effects, run.unknown_effects[0].tool) == (
        "degraded",
        1,
        [],
        "act",
    )
    assert {last_said(r)["error"]["code"] for r in runtime.model.requests[1:]} == {
        "outcome_unknown"
    }


def test_a_partial_result_is_labelled_and_cannot_justify_a_write(start):
    act, _ = flaky(Partial([1], "Page 2 is missing."), effect="read")

    @tool(requires=["size(results.act) == 1"])
    def pay() -> int:
        """Pay."""
        return 1

    runtime = start(one_task(act, pay), call("act"), call("pay"), "ok")
    assert runtime.run().effects == []
    assert last_said(runtime.model.requests[1]) == {"partial": "Page 2 is missing.", "result": [1]}


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("No such order at db-7.prod.internal:5432.", "No such order at [host]."),
        ("See https://10.0.0.3/x?a=1 or 10.0.0.4", "See [host] or [host]"),
        ("Bad.\nTraceback (most recent call last):\n  File", "Bad."),
        ("42.50 is over 10.00; see notes.txt, at 12:30, for ann@example.com", None),
    ],
)
def test_a_tools_own_words_lose_hosts_and_traces_and_nothing_else(said, shown):
    assert for_outsiders(said) == (shown or said)
