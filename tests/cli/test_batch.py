"""`run --batch`, and the other commands against a service."""

import csv
import json
import os
import signal
import threading

import pytest

from callsheet import AsyncClient, InvalidInput, tool
from callsheet.cli.batch.edits import Row, edited
from callsheet.cli.batch.rows import RowReader
from callsheet.cli.batch.runner import run_batch
from callsheet.cli.connect import Target
from callsheet.contracts.runs import CrewInfo, Submission
from callsheet.testing import Reply, call, fail
from tests.commands import Command, callsheet
from tests.desk import LOOK, ORDER, PAY, REPORT, last_said, one_task
from tests.model_server import eventually

CREW = CrewInfo(
    name="c", tasks=[], inputs={"order_id": {"type": "string"}, "amount": {"type": "number"}}
)
ROWS = [{"order_id": "007", "amount": 1.5}, {"order_id": "é, b", "amount": 2}]


@pytest.fixture(autouse=True)
def own_index(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def read(tmp_path, text, name="rows.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [each.input for each in RowReader(tmp_path / name, CREW, Submission()).read()]


@pytest.mark.parametrize(
    "text",
    [
        'order_id,amount\n007,1.5\n"é, b",2\n',
        "\ufeffOrder ID;AMOUNT;note\r\n007;1.5;x\r\n;;\r\n\r\né, b;2",
        "sep=;\namount;order_id\n1.5;007\n2;é, b\n",
        "Refunds, March\n\norder_id\tamount\t\n 007 \t1.5\t\né, b\t2\t\n",
        '\ufeff{"order_id": "007", "amount": 1.5, "x": 1}\r\n\r\n{"Order_ID": "é, b", "amount": 2}',
    ],
)
def test_rows_read_alike_however_they_were_saved(tmp_path, text):
    assert read(tmp_path, text) == ROWS


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("order_id,amount\na,1\nb,x\nc\n", r"csv:3: .*'amount'.*\n.*csv:4: .*'amount' is missing"),
        ("order_id;amount\na;1,500\n", "csv:2.*ambiguous"),
        ("order_id;amount\na;1.234\n", "ambiguous"),
        ("order_id,amount\na,1,5\n", "too many cells"),
        ("order_id,amont\na,1\n", "Did you mean 'amount'"),
        ("order_id,amount,Amount\na,1,2\n", "two columns"),
        ('order_id,amount\n"a,1\nb,2\n', "quotes"),
        ("a,1\n", "needs a header"),
        ("order_id,amount\n", "no rows"),
        ('{"order_id": "a"\n', "csv:1"),
        (b"order_id,amount\n\0\1\2", "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, told):
    with pytest.raises(InvalidInput, match=told):
        read(tmp_path, text)


def on(service, *arguments):
    return Command(*arguments, "--server", service.url, env={"CALLSHEET_API_KEY": service.admin})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_batch_goes_on_and_repeats_no_write(serve, tmp_path, number):
    paid, stuck, release = [], [], threading.Event()

    @tool
    def pay(who: str) -> str:
        paid.append(who)
        return who

    def reply(request):
        if request["messages"][-1]["role"] == "user":
            return call("pay", who=request["messages"][1]["content"])
        slow = len(paid) > 4 and not release.is_set()
        stuck.extend([True] * slow)
        return Reply(
            content=f"={last_said(request)}" if "error" not in last_said(request) else "?",
            delay=3 * slow,
        )

    service = serve(one_task(pay, description="{who}"), reply, reply, reply)
    names = [f"p{n}" for n in range(9)] + ["p0"]
    (tmp_path / "in.csv").write_text("\n".join(["who", *names]))
    arguments = (
        "run",
        "--batch",
        tmp_path / "in.csv",
        "--results",
        tmp_path / "out.csv",
        "--concurrency",
        2,
        "--json",
    )
    first = on(service, *arguments)
    eventually(lambda: len(stuck) == 2)
    os.kill(first.process.pid, number)
    assert first.finish().code != 0
    release.set()
    for _ in range(2):
        assert on(service, *arguments).finish().json["statuses"] == {"completed": 10}
    assert (sorted(paid), len(service.client().runs().runs)) == (sorted(names), 10)
    with open(tmp_path / "out.csv", encoding="utf-8-sig") as results:
        assert [row["output"] for row in csv.DictReader(results)] == [f"'={name}" for name in names]


@pytest.mark.parametrize(
    ("before", "now", "pairs"),
    [
        ("A1,5 B2,5", "C3,5 A1,5 A2,5 B2,5 B2,5", {}),
        ("A1,5 B2,5 C3,5", "C3,5 B2,7 A1,5", {"B2,7": "B2,5"}),
        ("ord-1,5 ord-2,5 ord-3,5", "ord-1,5 ord-7,5 ord-3,5", {"ord-7,5": "ord-2,5"}),
        ("ann,5 bobb,6", "ann,5 cat,1 bob,6.5 dan,2", {"bob,6.5": "bobb,6"}),
        ("ann,5 ann,5 bob,5", "ann,6 ann,5 bob,5", {"ann,6": "ann,5"}),
        (
            "a,1,x a,2,x b,1,x",
            "b,1,y a,1,y a,2,y",
            {f"{r},y": f"{r},x" for r in ("a,1", "a,2", "b,1")},
        ),
        ("c-1,ann,10,mon c-2,bob,25,tue", "c-3,bob,77,wed c-4,ann,99,thu", {}),
        ("c-1,ann,10,mon c-2,bob,25,tue", "c-9,ann,400,wed c-2,bob,25,tue", {}),
        ("c-1,ann,10 c-2,bob,25", "c-2,bob,25 c-1,anne,11", {"c-1,anne,11": "c-1,ann,10"}),
        ("ord-1", "ord-7", {"ord-7": "ord-1"}),
        ("ord-1,5 ord-2,5", "ord-3,5 ord-4,5", {}),
        ("ord-1,5 ord-2,5 ord-3,5", "ord-3,5 ord-4,5 ord-5,5", {}),
    ],
)
def test_an_edited_row_is_told_from_an_added_one(before, now, pairs):
    def rows(text):
        found = {}
        for row in text.split():
            cells = dict(zip("abcd", row.split(","), strict=False))
            found[f"{row}#" if row in found else row] = Row(cells=cells, after=["", *found][-1])
        return found

    assert {k: v.rstrip("#") for k, v in edited(rows(before), rows(now)).items()} == pairs


def test_a_batch_that_is_edited_and_run_again_repeats_no_write(serve, tmp_path, capsys):
    paid = []

    @tool(approval_when="args.amount > 500", repeatable=True)  # Two rows are the same.
    def pay(who: str, amount: int) -> str:
        paid.append(f"{who},{amount}")
        return "paid"

    def reply(request):
        who, amount = request["messages"][1]["content"].split()[:2]
        return call("pay", who=who, amount=int(amount)) if int(amount) else fail(400)

    project = one_task(
        pay, description="{who} {amount}", inputs={"who": "string", "amount": "integer"}
    )
    service, file = serve(project, reply, "Done."), tmp_path / "in.csv"

    def run(rows):
        file.write_text("\n".join(["who,amount", *rows.split()]))
        client, crew = AsyncClient(service.url, service.admin), project.compiled.crew(None).info
        code = run_batch(
            Target(client, {}), crew, Submission(crew="main"), file, None, 4, False
        ).exit_code
        results = (tmp_path / "in.results.jsonl").read_text().splitlines()
        return code, [json.loads(each)["status"] for each in results]

    done = "completed"
    assert run("ann,1 bob,2 cat,0 dan,900") == (1, [done, done, "failed", "waiting"])
    for _ in range(2):
        assert run("eve,5 ann,1 ann,1 bob,20 cat,3 dan,4") == (
            1,
            [done] * 3 + ["changed", done, done],
        )
        assert "in.csv:5: Not run. Before it was changed, this row made pay" in " ".join(
            capsys.readouterr().err.split()
        )
    changed = json.loads((tmp_path / "in.results.jsonl").read_text().splitlines()[3])
    assert "had the same 'who', and another 'amount'" in changed["reason"]["message"]
    assert changed["effects"] == []
    assert run("eve,5 ann,1 ann,1 bob,2 cat,0 dan,900") == (1, [done] * 4 + ["changed"] * 2)
    assert sorted(paid) == ["ann,1", "ann,1", "bob,2", "cat,3", "dan,4", "eve,5"]
    assert service.client().runs(status="waiting").runs == []


def test_a_progress_file_of_format_1_still_names_its_rows_runs(serve, tmp_path):
    project = one_task(description="{who}")
    service, file = serve(project, "Done."), tmp_path / "in.csv"
    first = service.client().run(
        input={"who": "ann"}, idempotency_key="a35ed7a10469dd8f04549dd7827330f5"
    )
    file.write_text("who\nann\nbob")
    note = {
        "key": "c17832886c6d3557a99f7d8d9ed824ba",
        "run": first.model_dump(mode="json") | {"output": "Kept."},
        "interrupted": False,
    }
    (tmp_path / "in.results.jsonl.progress").write_text(f"batch\n{json.dumps(note)}\n")
    client, crew = AsyncClient(service.url, service.admin), project.compiled.crew(None).info
    run_batch(Target(client, {}), crew, Submission(crew="main"), file, None, 4, False)
    results = map(json.loads, (tmp_path / "in.results.jsonl").read_text().splitlines())
    assert [(each["id"], each["output"]) for each in results] == [
        (first.id, "Done."),
        (first.id, "Kept."),
    ]


def test_commands_work_against_a_service(shop, serve):
    service = serve(shop.project({"impact": "high"}), LOOK, PAY, REPORT)
    arguments = "run", "-i", f"order_id={ORDER}", "-i", "complaint=x", "--json"
    first, second = on(service, *arguments).finish(), on(service, *arguments).finish()
    assert (first.code, first.json["waiting"]["kind"]) == (3, "approval")
    assert on(service, "cancel", second.json["id"], "--json").finish().json["status"] == "cancelled"
    done = on(service, "resume", first.json["id"], "approve").finish()
    assert (done.code, "approve by root" in done.err, "verified by issue_refund" in done.out) == (
        0,
        True,
        True,
    )
    assert [run["status"] for run in on(service, "runs", "--json").finish().json] == [
        "cancelled",
        "completed",
    ]
    key = on(service, "keys", "create", "ann", "--tenant", "t").finish().out.strip()
    assert (
        callsheet("runs", "--server", service.url, "--json", env={"CALLSHEET_API_KEY": key}).json
        == []
    )


def test_at_a_terminal_the_run_asks_and_goes_on(shop, serve):
    import pty
    import subprocess
    import sys

    service = serve(shop.project({"impact": "high"}), LOOK, PAY, REPORT)
    ours, theirs = pty.openpty()
    os.write(ours, b"maybe\na\n")
    command = [
        sys.executable,
        "-m",
        "callsheet",
        "run",
        "--server",
        service.url,
        "-i",
        f"order_id={ORDER}",
        "-i",
        "complaint=x",
    ]
    done = subprocess.run(
        command,
        stdin=theirs,
        stderr=theirs,
        stdout=subprocess.PIPE,
        timeout=60,
        env=os.environ | {"CALLSHEET_API_KEY": service.admin},
    )
    assert (done.returncode, len(shop.refunds), b"Type one of" in os.read(ours, 10**5)) == (
        0,
        1,
        True,
    )
    os.close(ours)
    os.close(theirs)
