"""CPU and memory for a large batch and for many documents, each in a process of its own.

A batch's runs are stand-ins that end at once, so this is its reading, checking and bookkeeping.
"""

import argparse
import contextlib
import csv
import multiprocessing
import random
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import xlsxwriter

from callsheet import Crew, Project, Role, Task
from callsheet.api.loop import LoopThread
from callsheet.cli.batch.runner import run_batch
from callsheet.contracts.runs import CrewInfo, Run, Submission, Usage
from callsheet.testing import Runtime, ScriptedModel

INPUTS = {
    "order": {"type": "string"},
    "note": {"type": "string"},
    "amount": {"type": "number"},
    "due": {"type": "string", "format": "date"},
}
RUN = Run(
    id="",
    crew="main",
    status="completed",
    reason=None,
    waiting=None,
    output="It has been refunded. " * 10,
    tasks=[],
    effects=[],
    usage=Usage(),
)


class StandIn:
    """A target, and its backend."""

    running_tools = contextlib.nullcontext

    def __init__(self, folder):
        task = Task(agent=Role("Clerk"), description="{order} {note} {amount} {due}")
        models = {"default": {"url": "http://127.0.0.1:9/v1", "name": "none"}}
        project = Project(models=models, crews={"main": Crew([task])})
        self.place, self.started = replace(project.compiled, root=folder), 0

    def connected(self):
        return contextlib.nullcontext(SimpleNamespace(backend=self, loop=LoopThread()))

    async def start(self, wanted, key):
        self.started += 1
        return key[:21]

    async def wait(self, run_id):
        return RUN.model_copy(update={"id": run_id})


def write_batch(folder, count):
    rows = [
        [f"ORD-{n}", f"Beschädigt {n}", n + 0.5, f"2026-03-{n % 28 + 1:02}"] for n in range(count)
    ]
    with open(folder / "in.csv", "w", encoding="cp1252", newline="") as file:
        (table := csv.writer(file, delimiter=";")).writerow(INPUTS)
        table.writerows(
            [a, b, f"{c:.2f}".replace(".", ","), f"{d[8:]}.03.2026"] for a, b, c, d in rows
        )
    with xlsxwriter.Workbook(folder / "in.xlsx", {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([list(INPUTS), *rows]):
            sheet.write_row(number, 0, row)


def batch(folder, name, results, new_rows):
    target, crew = StandIn(folder), CrewInfo(name="main", tasks=[], inputs=INPUTS)
    run_batch(target, crew, Submission(crew="main"), folder / name, folder / results, 32, False)
    assert target.started == new_rows, target.started
    return f"{target.started:,} runs started"


def write_documents(folder, count):
    from tests.memory.test_documents import docx, pptx
    from tests.memory.test_knowledge import pdf, shop

    chance = random.Random(0)
    words = ["".join(chance.choices("aeioulnrstd", k=7)) for _ in range(20_000)]
    kinds = {
        "docx": lambda text: docx("Title", text),
        "pptx": pptx,
        "pdf": pdf,
        "html": lambda text: f"<p>{text}".encode(),
        "md": str.encode,
    }
    files = {}
    for number in range(count):
        suffix, make = list(kinds.items())[number % len(kinds)]
        text = " ".join([*chance.choices(words, k=1500), f"needle{number}"])
        files[f"docs/{number}.{suffix}"] = make(text)
    shop(folder, **files)


def knowledge(folder):
    with Runtime(folder, ScriptedModel("Hello.")) as runtime:
        return f"found in {runtime.run('main', message='needle7').tasks[0].sources[0].file}"


def timed(work, *arguments):
    began = time.process_time()
    told = work(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return f"{time.process_time() - began:.1f} CPU-s, {peak:,} MB, {told}"


def apart(work, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(timed, (work, *arguments))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[50_000, 500_000])
    parser.add_argument("--documents", type=int, nargs="*", default=[100, 1000])
    options = parser.parse_args()
    for count in options.rows:
        with tempfile.TemporaryDirectory() as made:
            apart(write_batch, Path(made), count)
            for name, results, new in (("in.csv", "out.jsonl", count), ("in.xlsx", "out.xlsx", 0)):
                print(f"{count:,} rows, {name}: {apart(batch, Path(made), name, results, new)}")
    for count in options.documents:
        with tempfile.TemporaryDirectory() as made:
            apart(write_documents, Path(made), count)
            print(f"{count:,} documents: {apart(knowledge, Path(made))}")
