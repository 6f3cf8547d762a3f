"""The returns example, from the commands that the manual gives."""

import shutil

from callsheet import Project
from callsheet.project.checks.project import check
from callsheet.project.loader import read_folder
from callsheet.testing import answer
from tests.commands import ROOT, callsheet
from tests.desk import write_project


def copied(folder):
    ignore = shutil.ignore_patterns(".callsheet", "__pycache__")
    return shutil.copytree(ROOT / "examples" / "returns", folder / "returns", ignore=ignore)


def returned(runtime, order, skus):
    run = runtime.run("returns", {"order_id": order, "message": "Not my colour."})
    assert runtime.send_event("parcel_returned", order, {"skus": skus}).runs == [run.id]
    return runtime.resume(run.id)


def test_a_return_is_paid_with_one_model_call_or_its_credit_is_undone(start, tmp_path):
    folder = copied(tmp_path)
    assert check(read_folder(folder)).findings.warnings == []
    runtime = start(Project.load(folder), answer(reason="changed mind"))
    paid = returned(runtime, "ORD-1001", ["MUG-1", "SOCK-9"])
    assert (paid.status, paid.usage.model_calls) == ("degraded", 1)
    assert paid.output == "Your refund R-3 of 37.60 is back on your card."
    assert [each.task for each in paid.failures] == ["restock[1]"]
    unpaid = returned(runtime, "ORD-1002", ["MUG-1"])
    assert 'restock(order_id="ORD-1002", sku="MUG-1")' in unpaid.waiting.message
    unpaid = runtime.resume(unpaid.id, "approve", unpaid.waiting.id)
    assert (unpaid.reason.code, [each.task for each in unpaid.undone]) == (
        "card_closed",
        ["credit"],
    )
    assert runtime.run("daily_report").output == 1


def test_the_commands_send_an_event_and_undo_on_cancel_with_no_model(tmp_path):
    crews = "crews:\n  main:\n    tasks: [order, credit, parcel, pause]\n"
    folder = write_project(copied(tmp_path), {"callsheet.yaml": f"name: commands\n{crews}"})
    credit = (folder / "contracts/credit.yaml").read_text().replace("context.due", "1")
    write_project(folder, {"contracts/credit.yaml": credit, "contracts/pause.yaml": "sleep: 9000"})
    for name in set((folder / "contracts").iterdir()):
        if name.stem not in ("order", "credit", "parcel", "pause"):
            name.unlink()
    shutil.rmtree(folder / "roles")
    sent = callsheet("event", "parcel_returned", "ORD-1001", "--data", '{"skus": []}', "-p", folder)
    assert "kept" in sent.out, sent.err
    given = "-i", "order_id=ORD-1001", "-i", "message=x"
    run = callsheet("run", folder, *given, "--inline", "--json")
    assert (run.code, run.json["waiting"]["kind"]) == (3, "timer")
    cancelled = callsheet("cancel", run.json["id"], "-p", folder, "--inline")
    assert 'credit, by void_credit(credit_id="C-1")' in cancelled.out, cancelled.err
