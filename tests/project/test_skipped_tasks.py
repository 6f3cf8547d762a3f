"""`check` finds what reads a task that may have been skipped, and gives the line that guards it."""

import pytest
import yaml

from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.testing import answer
from tests.desk import MODELS, write_project

BIG = "input.amount > 100"
TOOLS = '''
from callsheet import tool

@tool(effect="read")
def score() -> int:
    """Score."""
    return 1

@tool(effect="write", {})
def pay() -> str:
    """Pay."""
    return "paid"
'''


def folder(root, last, rules="", name="review", **between):
    review = {"inputs": {"amount": "number"}, "condition": BIG, "tools": ["score"]}
    review["output"] = {"ok": "boolean", "notes": {"type": "array", "items": {"type": "string"}}}
    tasks = {name: review, **between, "last": {"output": {"n": "integer"}, **last}}
    main = {"models": MODELS, "crews": {"main": {"tasks": list(tasks)}}}
    files = {
        f"contracts/{key}.yaml": yaml.safe_dump({"description": key, "agent": "clerk"} | each)
        for key, each in tasks.items()
    }
    files |= {"callsheet.yaml": yaml.safe_dump(main), "roles/clerk.yaml": "role: Clerk\ngoal: g"}
    return write_project(root, files | {"tools.py": TOOLS.format(rules)})


def skips(root):
    findings = check(read_folder(root)).findings
    assert findings.errors == []
    return [each for each in findings.warnings if "skipped" in each.message]


@pytest.mark.parametrize(
    "last",
    [
        {"condition": "context.review.ok"},
        {"condition": "context['review'].ok // It must pass."},
        {"condition": "has(context.review.ok)"},
        {"condition": "has(context.review) || context.review.ok"},
        {"condition": "input.amount > 0 && context.review.ok"},
        {"condition": "previous.ok"},
        {"condition": "size(previous) > 0"},
        {"condition": "results.score > 0"},
        {"condition": "[1].all(x, context.review.ok)"},
        {"for_each": "context.review.notes"},
        {"validation_rules": ["n == size(context.review.notes)"]},
        {"validation_rules": ["context.review.ok matches ^t"]},
        {"template": "It is {context.review.ok}."},
        {"template": "It is {results.score}.", "condition": "input.amount > 1"},
    ],
    ids=str,
)
def test_an_unguarded_read_is_found_and_the_pasted_line_lets_the_run_complete(
    tmp_path, start, last
):
    def status(root):
        return start(root, *[answer(n=1)] * 5).run(input={"amount": 5}).status

    (found,) = skips(unguarded := folder(tmp_path / "a", last))
    assert (found.file, "'review'" in found.message) == ("contracts/last.yaml", True)
    line = (unguarded / found.file).read_text().splitlines()[found.line - 1]
    assert any(word in line for word in ("review", "previous", "score"))
    assert status(unguarded) != "completed"

    pasted = yaml.safe_load(found.mend.partition(": ")[2])
    last = last | ({"validation_rules": pasted} if isinstance(pasted, list) else pasted)
    assert skips(guarded := folder(tmp_path / "b", last)) == []
    assert status(guarded) == "completed"


@pytest.mark.parametrize(
    "last",
    [
        {"condition": "context.review.ok && has(context.review)"},
        {"condition": "!('review' in context) || context.review.ok"},
        {"condition": "previous != null && previous.ok"},
        {"condition": "previous == 'yes' || previous in ['a', 'b']"},
        {"condition": "has(results.score) ? results.score > 0 : true"},
        {"condition": f"{BIG} && context.review.ok"},
        {"condition": f"user != 'x' && {BIG}", "template": "{context.review.ok}"},
        {"condition": "previous != null", "for_each": "context.review.notes"},
        {"tools": ["score"], "validation_rules": ["n == results.score"]},
        {"validation_rules": ["size(calls.score) == n", "'context.review' != user"]},
    ],
    ids=str,
)
def test_a_guarded_read_is_not_reported(tmp_path, last):
    assert skips(folder(tmp_path, last)) == []


@pytest.mark.parametrize(
    ("other", "rule", "reported"),
    [
        (f"!({BIG})", "has(context.review) ? context.review.ok : context.other != ''", []),
        ("!has(context.review)", "has(context.other) || context.review.ok", []),
        ("has(context.review)", "has(context.other) && context.review.ok", []),
        ("user == 'x'", "has(context.other) && context.review.ok", ["'review'"]),
        ("user == 'x'", "context.other != '' && context.review.ok", ["'review' and 'other'"]),
    ],
)
def test_one_task_can_stand_guard_for_another(tmp_path, other, rule, reported):
    found = skips(folder(tmp_path, {"condition": rule}, other={"condition": other}))
    assert [each.message.split("reads ")[1].split(",")[0] for each in found] == reported


def test_a_tools_rules_are_guarded_on_their_safe_side(tmp_path):
    rules = "let={'ok': \"context['a-b'].ok\"}, requires=['ok'], approval_when='!ok'"
    found = skips(folder(tmp_path, {"tools": ["pay"]}, rules, name="a-b"))
    assert [(each.file, each.mend) for each in found] == [
        ("tools.py", "Write: - \"'a-b' in context && (ok)\""),
        ("tools.py", "Write: approval_when: \"!('a-b' in context) || (!ok)\""),
    ]
