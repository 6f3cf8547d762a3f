"""Guardrails, pydantic outputs, callbacks and output files."""

import pytest
from pydantic import BaseModel, field_validator

from callsheet import ProjectError, Role, Task, tool
from callsheet.cli.files import write_files
from callsheet.testing import answer, call
from tests.desk import (
    INPUT,
    LOOK,
    PAID,
    PAY,
    REPORT,
    cast,
    events,
    last_said,
    one_task,
    project_of,
    prompt,
)


def test_a_guardrail_that_keeps_refusing_fails_the_task_and_the_refund_is_paid_once(shop, start):
    project = shop.project({"once_per": []}, guardrail=lambda output: (False, "Not yet."))
    again = call("issue_refund", order_id=INPUT["order_id"], amount=1)
    runtime = start(project, LOOK, PAY, REPORT, again, REPORT, repeat_last=True)
    run = runtime.run(input=INPUT)
    assert (run.reason.code, "Not yet." in run.reason.message) == ("guardrail_failed", True)
    assert (len(events(runtime, run, "answer_rejected")), len(shop.refunds)) == (4, 1)


def test_guardrails_run_in_order_and_each_sees_what_the_last_made(start):
    async def shout(output):
        return True, output.upper()

    def long_enough(output, input):
        return (True, None) if len(output) > input["n"] and output.isupper() else (False, "Longer.")

    project = one_task(guardrails=[shout, long_enough], inputs={"n": "integer"})
    runtime = start(project, "hi", "hello")
    assert runtime.run(input={"n": 2}).output == "HELLO"
    assert "Longer." in last_said(runtime.model.requests[1])["correction"][0]["message"]


def test_a_guardrail_cannot_change_a_verified_field(shop, start):
    project = shop.project(guardrail=lambda output: (True, output | {"refund_amount": 425}))
    run = start(project, LOOK, PAY, REPORT, repeat_last=True).run(input=INPUT)
    assert (run.reason.code, run.output, PAID["refund_amount"]) == ("evidence_mismatch", None, 42.5)


@pytest.mark.parametrize(
    "broken", [lambda output: 1 / 0, lambda output: "yes", lambda output: None]
)
def test_a_broken_guardrail_passes_nothing(start, broken):
    run = start(one_task(guardrail=broken), "hi").run()
    assert (run.reason.code, run.output) == ("hook_failed", None)


@pytest.mark.parametrize("sentence", ["It is polite.", "python: its comments are polite."])
def test_a_sentence_is_judged_by_a_model_before_a_person_reviews(start, sentence):
    def judge(request):
        return answer(valid="please" in prompt(request), feedback="Too curt.")

    model = cast(worker=["Go.", "Go, please."], judge=[judge])
    runtime = start(one_task(guardrail=sentence, human_input=True), model=model)
    run = runtime.run()
    assert (run.waiting.output, run.usage.model_calls) == ("Go, please.", 4)
    assert "Too curt." in model.requests[2]["messages"][-1]["content"]
    assert runtime.resume(run.id, "approve", run.waiting.id).usage.model_calls == 4


class Part(BaseModel):
    name: str
    parts: list["Part"] = []

    @field_validator("name")
    @classmethod
    def capital(cls, name):
        assert name.istitle(), "needs a capital"
        return name


def test_a_pydantic_output_is_checked_by_its_own_validators_and_gets_its_defaults(start):
    runtime = start(
        one_task(output_pydantic=Part), answer(name=1), answer(name="a"), answer(name="A", x=1)
    )
    assert runtime.run().output == {"name": "A", "parts": []}
    assert "needs a capital" in runtime.model.requests[2]["messages"][-1]["content"]


def test_functions_prepare_the_input_hear_of_each_task_and_finish_the_output(start):
    heard = []
    task = Task(
        name="job",
        agent=Role("Worker"),
        description="On {topic}",
        callback=heard.append,
        markdown=True,
    )
    project = project_of(
        task,
        before_kickoff=lambda given: {"topic": given["raw"].title()} if "raw" in given else None,
        after_kickoff=lambda output, tasks: [output, list(tasks)],
    )
    runtime = start(project, prompt)
    run = runtime.run(input={"raw": "tea"})
    assert (run.output, run.effects) == ([heard[0], ["job"]], [])
    assert heard == ["On Tea\n\nFormat the answer as Markdown."]
    assert "'topic' is missing" in runtime.run().reason.message


def test_a_callback_that_raised_fails_the_run_and_is_not_called_again_on_a_retry(start):
    heard = []
    runtime = start(one_task(callback=lambda output: heard.append(output) or 1 / 0), "hi")
    run = runtime.run()
    assert run.reason.code == "hook_failed"
    assert (runtime.resume(run.id, "retry").output, heard) == ("hi", ["hi"])


def test_a_tools_result_can_be_the_answer_and_its_calls_can_be_limited(start):
    @tool(effect="read", max_calls=1)
    def once(n: int) -> int:
        """Once."""
        return n

    @tool(effect="read", result_as_answer=True)
    def final() -> str:
        """Final."""
        return "As it is."

    runtime = start(one_task(once, final), call("once", n=1), call("once", n=2), call("final"))
    run = runtime.run()
    assert (run.output, events(runtime, run, "call_refused")[0].problem.code) == (
        "As it is.",
        "tool_used_up",
    )


@pytest.mark.parametrize(
    ("topic", "name"), [("tea", "tea"), ("../../x", "_._.._x"), ("/etc", "_etc"), ("", "_")]
)
def test_an_output_file_is_kept_with_its_run_and_no_input_leads_it_elsewhere(
    start, tmp_path, topic, name
):
    run = start(one_task(output_file="out/{topic}.md"), "Text 茶").run(input={"topic": topic})
    assert run.files == {f"out/{name}.md": "Text 茶"}
    (path,) = write_files(run, tmp_path)
    path.write_text("Edited")
    assert [each.read_text() for each in (*write_files(run, tmp_path), path)] == [
        "Text 茶",
        "Edited",
    ]
    assert (write_files(run, tmp_path, replace=True), path.read_text()) == ([path], "Text 茶")


def test_no_file_is_written_outside_the_folder(start, tmp_path):
    run = start(one_task(), "x").run()
    (inside := tmp_path / "in").mkdir()
    (inside / "link").symlink_to(tmp_path)
    names = ["../a", str(tmp_path / "a"), "link/a", ".env", "~/a"]
    assert write_files(run.model_copy(update={"files": dict.fromkeys(names, "x")}), inside) == []
    assert [each.name for each in tmp_path.iterdir()] == ["in"]
    with pytest.raises(ProjectError, match="cannot be written"):
        one_task(output_file="../a.md")
