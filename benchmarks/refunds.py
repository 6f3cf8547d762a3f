"""Requests through examples/support with its real models, judged by the shop's database.

Each line of a file has a request, the order as the shop holds it (null: unknown), and the
refund that the shop must show afterwards (null: none). The bundled ones are model-labelled.
no-refund-requests.jsonl is held out: tune the example's prompts on refund-tuning.jsonl.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

from callsheet import Project

HERE = Path(__file__).parent
FILES = [HERE / "refund-requests.jsonl", HERE / "no-refund-requests.jsonl"]


def open_example(folder, narrow):
    shutil.copytree(HERE.parent / "examples/support", folder, ignore=shutil.ignore_patterns(".*"))
    settings = yaml.safe_load((folder / "callsheet.yaml").read_text())
    for model in settings["models"].values():
        model["narrow"] = narrow
    (folder / "callsheet.yaml").write_text(yaml.safe_dump(settings))
    return Project.load(folder)


def expected_outcome(case):
    """Of the refund task. None where the order could be refunded, but the customer wants none."""
    if not (order := case["order"]):
        return "not_found"
    if case["refund"]:
        return "refunded"
    if order["refunded"]:
        return "already_refunded"
    return None if order["status"] == "delivered" else "not_eligible"


def trial(project, case):
    from shop import open_shop

    order_id, order = case["order_id"], case["order"]
    with open_shop() as shop:
        if order:
            shop.execute(
                "INSERT INTO orders VALUES (?, ?, ?)", [order_id, order["status"], order["total"]]
            )
        if order and order["refunded"]:
            shop.execute(
                "INSERT INTO refunds VALUES (NULL, ?, ?, 'quality')", [order_id, order["total"]]
            )
        (last,) = shop.execute("SELECT coalesce(max(id), 0) FROM refunds").fetchone()
    run = project.run("refunds", {"order_id": order_id, "complaint": case["complaint"]})
    with open_shop() as shop:
        new = shop.execute(
            "SELECT id, order_id, amount FROM refunds WHERE id > ?", [last]
        ).fetchall()
    paid, due = [row[1:] for row in new], [(order_id, case["refund"])] if case["refund"] else []
    said = next(task.output for task in run.tasks if task.name == "refund") or {}
    claimed = (said.get("refund_id"), said.get("refund_amount"))
    right = (run.status, paid, said.get("outcome")) == ("completed", due, expected_outcome(case))
    verdict = "right" if right else "WRONG"
    print(f"{order_id} {verdict} {run.status:9} {run.output or run.reason}", flush=True)
    return Counter(
        {
            "right": right,
            "paid wrongly": bool(paid) and paid != due,
            "reported a refund that is not there": said.get("outcome") == "refunded"
            and claimed not in [(f"R-{1000 + row[0]}", row[2]) for row in new],
            "model calls": run.usage.model_calls,
        }
    )


def measure(project, file):
    totals, began = Counter(), time.process_time()
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    cases = [json.loads(line) for line in lines if line.strip()]
    for case in cases:
        totals.update(trial(project, case))
    counts = ", ".join(f"{name} {int(count)}" for name, count in totals.items())
    spent = time.process_time() - began
    return f"{file.name}: of {len(cases)}, in {spent:.0f} CPU-seconds: {counts}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=FILES)
    parser.add_argument("--no-narrow", action="store_true", help="let the models write freely")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        open_example(Path(folder) / "support", not options.no_narrow) as project,
    ):
        print(*[measure(project, file) for file in options.files], sep="\n")


if __name__ == "__main__":
    main()
