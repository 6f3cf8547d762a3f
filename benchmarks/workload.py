"""Three roles in sequence, each with two model calls and one trivial tool."""

import contextlib
import json
import urllib.request
from collections import Counter

import psutil
import yaml

ROLES = ("researcher", "analyst", "writer")
TOOLS = '''from callsheet import tool


@tool(effect="read")
def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"about {topic}"
'''


def write_project(folder, model, **settings):
    files = {
        "callsheet.yaml": {
            "models": {"default": model},
            "crews": {"brief": {"tasks": list(ROLES)}},
            **settings,
        }
    }
    for name in ROLES:
        files[f"roles/{name}.yaml"] = {
            "role": name,
            "goal": "Brief the next one",
            "tools": ["lookup"],
        }
        files[f"contracts/{name}.yaml"] = {
            "agent": name,
            "description": "Look it up. Topic: {topic}",
        }
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(yaml.safe_dump(data))
    (folder / "tools.py").write_text(TOOLS)
    return folder


def all_at_once(runs):
    """A service's limits, raised so that this many are running and none is queued or refused."""
    return {"each_tenant": {"max_runs": runs, "runs_per_second": runs}, "runs_per_runner": runs}


def told_by_mock(url, what):
    with urllib.request.urlopen(f"{url}/{what}") as response:
        return json.load(response)


def check_work(url, runs):
    """Three tool calls and three right results a run, and each role told of those before it."""
    counts = told_by_mock(url, "counts")
    assert counts == dict.fromkeys(("calls", "answers", "briefed"), 3 * runs), counts


def name_of(process):
    """Such as `RunnerActor`, `Gateway`, `raylet` or `python`, from the title that Ray gave it."""
    title = process.cmdline()[0].rpartition("/")[2].removeprefix("ray::")
    return (
        title.rpartition(":")[2].split(".")[0]
        if "Serve" in title
        else title.split(".")[0].split()[0]
    )


def by_process(processes, measure):
    amounts = Counter()
    for process in processes:
        with contextlib.suppress(psutil.Error, IndexError):
            amounts[name_of(process)] += measure(process)
    return amounts


def cpu_seconds(processes):
    return by_process(processes, lambda each: sum(each.cpu_times()[:2]))


def megabytes(processes):
    """A shared page is divided among those that share it."""
    return by_process(processes, lambda each: round(each.memory_full_info().pss / 1e6))


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def all_hold(promises):
    """Prints each pair of a promise and whether it was kept, as soon as that is known."""
    every = True
    for promise, kept in promises:
        print("holds:" if kept else "BROKEN:", promise, flush=True)
        every &= bool(kept)
    return every
