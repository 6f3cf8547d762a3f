"""Refund requests through examples/support with its real model, judged by the shop's database.

Each line of the file has a request, the order as the shop holds it (null: unknown), and the
refund that the shop must show afterwards (null: none). The bundled ones are model-labelled.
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


def open_example(folder, narrow):
    shutil.copytree(HERE.parent / "examples/support", folder, ignore=shutil.ignore_patterns(".*"))
    settings = yaml.safe_load((folder / "callsheet.yaml").read_text())
    settings["models"]["default"]["narrow"] = narrow
    (folder / "callsheet.yaml").write_text(yaml.safe_dump(settings))
    return Project.load(folder)


def expected_outcome(case):
    if not (order := case["order"]):
        return "not_found"
    return (
        "refunded"
        if case["refund"]
        else "already_refunded"
        if order["refunded"]
        else "not_eligible"
    )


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
    said = run.tasks[0].output or {}
    claimed = (said.get("refund_id"), said.get("refund_amount"))
    print(f"{order_id} {run.status:9} {run.output or run.reason}", flush=True)
    return Counter(
        {
            "right": run.status == "completed"
            and paid == due
            and said["outcome"] == expected_outcome(case),
            "paid wrongly": bool(paid) and paid != due,
            "reported a refund that is not there": said.get("outcome") == "refunded"
            and claimed not in [(f"R-{1000 + row[0]}", row[2]) for row in new],
            "model calls": run.usage.model_calls,
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=HERE / "refund-requests.jsonl")
    parser.add_argument("--no-narrow", action="store_true", help="let the model write freely")
    options = parser.parse_args()
    lines = options.file.read_text(encoding="utf-8-sig").splitlines()
    cases, totals, began = (
        [json.loads(line) for line in lines if line.strip()],
        Counter(),
        time.time(),
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        open_example(Path(folder) / "support", not options.no_narrow) as project,
    ):
        for case in cases:
            totals.update(trial(project, case))
    print(
        f"Of {len(cases)}, in {time.time() - began:.0f} s:",
        ", ".join(f"{k} {int(v)}" for k, v in totals.items()),
    )


if __name__ == "__main__":
    main()
