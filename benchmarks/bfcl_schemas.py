"""Every function of the Berkeley Function Calling Leaderboard as a tool, with its accepted calls.

Each accepted value of each argument is in at least one call, which runs through the runtime.
"""

import argparse
import itertools
import json
from pathlib import Path

from callsheet import tool
from callsheet.contracts.tools import identifier
from callsheet.testing import Reply, Runtime, ScriptedModel
from tests.desk import one_task

FOLDER_HELP = """BFCL_v4_simple_python.json, BFCL_v4_multiple.json and their possible_answer/, as in
bfcl_eval/data of the package bfcl-eval. Every file that is named so is read"""


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def questions(file):
    answers = {a["id"]: a for a in read_lines(file.parent / "possible_answer" / file.name)}
    return [each | answers[each["id"]] for each in read_lines(file)]


def as_tool(function):
    @tool(
        effect="read",
        name=identifier(function["name"]),
        description=function["description"],
        parameters=function["parameters"],
    )
    async def echo(**arguments):
        return arguments

    return echo


def choices(accepted):
    """An object lists the accepted values of each of its keys, where "" is leaving it out."""
    if isinstance(accepted, list):
        parts = [choices(each) for each in accepted]
        return [[p[n % len(p)] for p in parts] for n in range(max(map(len, parts), default=1))]
    if not isinstance(accepted, dict):
        return [accepted]
    listed = {key: v if isinstance(v, list) else [v] for key, v in accepted.items()}
    parts = {key: [c for each in v for c in choices(each)] or [""] for key, v in listed.items()}
    count = max(map(len, parts.values()), default=1)
    return [
        {k: p[n % len(p)] for k, p in parts.items() if p[n % len(p)] != ""} for n in range(count)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=FOLDER_HELP)
    files = sorted(parser.parse_args().folder.glob("BFCL*.json"))
    schemas = total = refused = 0
    for question in itertools.chain(*map(questions, files)):
        ((name, accepted),) = question["ground_truth"][0].items()
        calls = [(identifier(name), args) for args in choices(accepted)]
        project = one_task(*map(as_tool, question["function"]))
        with Runtime(project, ScriptedModel(Reply(calls=calls), "Done.")) as runtime:
            events = [entry.event for entry in runtime.trace(runtime.run().id)]
        problems = [each.problem.message for each in events if each.type == "call_refused"]
        assert len(problems) + sum(each.type == "tool_returned" for each in events) == len(calls)
        for message in dict.fromkeys(problems):
            print(question["id"], message)
        schemas, total = schemas + len(question["function"]), total + len(calls)
        refused += len(problems)
    print(f"{schemas} schemas became tools. {total - refused} of {total} accepted calls ran.")


if __name__ == "__main__":
    main()
