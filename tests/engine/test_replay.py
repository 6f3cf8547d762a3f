import json

import pytest
from typer.testing import CliRunner

from callsheet.cli.main import app
from callsheet.engine.replay import Replay
from tests.commands import ROOT
from tests.desk import INPUT, LOOK, PAY, REPORT

BOOKING = {
    "reservation_id": "AAA111",
    "user_id": "u",
    "cabin": "economy",
    "insurance": "no",
    "created_at": "2024-05-15T09:00:00",
    "flights": [{"flight_number": "HAT1", "date": "2024-05-20"}],
}


@pytest.mark.parametrize(
    ("options", "contract", "found"),
    [
        ({}, {}, []),
        ({"requires": ["args.amount < results.get_order.total"]}, {}, ["precondition_failed"]),
        ({"requires": ["said[0].contains('broken')"]}, {}, []),
        ({"approval_when": "args.amount > 10"}, {}, ["needs_approval"]),
        ({}, {"validation_rules": ["reason_code == 'delay'"]}, ["rule_failed"]),
    ],
)
def test_a_journal_meets_the_current_rules_and_nothing_runs(start, shop, options, contract, found):
    runtime = start(shop.project(), LOOK, PAY, REPORT)
    entries = runtime.trace(runtime.run(input=INPUT).id)
    replay, old = (
        Replay(shop.project(options, **contract).compiled.crews),
        runtime.compiled.crew(None),
    )
    assert [each.problem.code for each in replay.journal(old, entries)] == found
    assert (replay.calls, len(shop.lookups), len(shop.refunds)) == (2, 1, 1)
    if not found:
        assert [each.problem.code for each in replay.journal(old, entries)] == ["already_done"]


def chat(booking):
    def called(name, result):
        function = {"name": name, "arguments": '{"reservation_id": "AAA111"}'}
        return [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "1", "function": function}],
            },
            {"role": "tool", "tool_call_id": "1", "content": result},
        ]

    return [
        {"role": "user", "content": [{"type": "text", "text": "Yes, cancel it."}]},
        *called(
            "get_reservation_details", booking if isinstance(booking, str) else json.dumps(booking)
        ),
        *called("cancel_reservation", "{}"),
    ]


def replayed(file, *options):
    arguments = ["replay", str(file), "-p", str(ROOT / "examples/airline"), *options]
    return CliRunner().invoke(app, [*arguments, "--now", "2024-05-15T15:00:00-05:00"])


@pytest.mark.parametrize("form", ["lines", "array"])
def test_transcripts_meet_the_airlines_policy(tmp_path, form):
    late = BOOKING | {"created_at": "2024-05-14T14:00:00"}
    chats = [
        chat(BOOKING),
        {"traj": chat(late)},
        chat(late | {"cabin": "business"}),
        chat("Error: no"),
    ]
    text = (
        "\r\n\r\n".join(map(json.dumps, chats)) if form == "lines" else json.dumps(chats, indent=1)
    )
    (file := tmp_path / "chats.json").write_text(text, encoding="utf-8-sig")
    done = replayed(file, "--json")
    found = [
        (each["run"][-2:], each["at"], each["tool"])
        for each in json.loads(done.stdout)["objections"]
    ]
    assert (done.exit_code, found) == (
        1,
        [("#2", 3, "cancel_reservation"), ("#4", 3, "cancel_reservation")],
    )


@pytest.mark.parametrize(
    ("text", "told"),
    [("", "no transcript"), ('[]\n{"a', ":2 is neither"), ('{"id": 1}', "#1, at 'messages'")],
)
def test_a_file_that_is_no_transcript_is_named(tmp_path, text, told):
    (file := tmp_path / "chats.jsonl").write_text(text)
    done = replayed(file, "--json")
    assert (done.exit_code, told in json.loads(done.stdout)["error"]["message"]) == (2, True)
