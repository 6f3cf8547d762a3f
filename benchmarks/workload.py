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


def check_work(url, runs):
    with urllib.request.urlopen(f"{url}/counts") as response:
        counts = json.load(response)
    assert counts == {"calls": 3 * runs, "answers": 3 * runs}, counts


def cpu_by_process(root, without=()):
    """CPU seconds so far of a process and all below it, by name."""
    seconds = Counter()
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            if process.pid not in without:
                name = process.cmdline()[0].rpartition("/")[2].removeprefix("ray::").split(".")[0]
                seconds["caller" if process == root else name.split()[0]] += sum(
                    process.cpu_times()[:2]
                )
    return seconds


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]
