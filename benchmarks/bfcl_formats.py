"""A hosted model in its own tool format and in plain JSON, on the same sample of questions.

The questions are the Berkeley Function Calling Leaderboard's. A run is right if its first reply
calls the accepted function with accepted values. Texts are compared as the leaderboard does,
without case, spaces or punctuation.

The embedded engine runs the model, unless `--model` says otherwise. For vLLM in an environment of
its own, give {"engine": "vllm", "runtime_env": {"py_executable": "ITS_PYTHON"}}, and for a build
that uses the CPU add "gpu": "cpu".
"""

import argparse
import asyncio
import json
import math
import random
import re
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

from benchmarks.bfcl_schemas import FOLDER_HELP, questions
from callsheet import Crew, Project, Role, Task, tool
from callsheet.contracts.tools import identifier

FORMATS = ("own", "json")
AT_ONCE = 10


def sample(folder, count, seed):
    """One project holds them all, so a question whose functions' names are taken is passed over."""
    pool = [each for file in sorted(folder.glob("BFCL*.json")) for each in questions(file)]
    random.Random(seed).shuffle(pool)
    chosen, taken = [], set()
    for question in pool:
        names = {identifier(each["name"]) for each in question["function"]}
        if len(chosen) < count and taken.isdisjoint(names):
            chosen.append(question)
            taken |= names
    return chosen


def as_tool(function):
    options = {key: function[key] for key in ("description", "parameters")}

    @tool(effect="read", name=identifier(function["name"]), result_as_answer=True, **options)
    async def answer(**_):
        return "Done."

    return answer


def crews_of(question):
    tools = [as_tool(each) for each in question["function"]]
    for form in FORMATS:
        name = f"{question['id']}_{form}"
        role = Role("an assistant", name=name, tools=tools, llm=form)
        task = Task(name=name, agent=role, description="{question}", grounded="none")
        yield name, Crew([task], budget={"steps": 1, "seconds": 3000})


def fits(value, accepted):
    if isinstance(accepted, dict):
        listed = {key: v if isinstance(v, list) else [v] for key, v in accepted.items()}
        return (
            isinstance(value, dict)
            and value.keys() <= listed.keys()
            and all(any(fits(value.get(key, ""), v) for v in listed[key]) for key in listed)
        )
    if isinstance(accepted, list):
        alike = isinstance(value, list) and len(value) == len(accepted)
        return alike and all(map(fits, value, accepted))
    if isinstance(accepted, str) and isinstance(value, str):
        plain = (re.sub(r"[ ,./\-_*^]", "", t).lower().replace("'", '"') for t in (value, accepted))
        return len(set(plain)) == 1
    return value == accepted


async def trial(project, question, form):
    text = "\n".join(each["content"] for each in question["question"][0])
    run = await project.arun(f"{question['id']}_{form}", {"question": text})
    events = [entry.event for entry in await asyncio.to_thread(project.trace, run.id)]
    reply = next((each for each in events if hasattr(each, "prompt_tokens")), None)
    assert reply, (run.reason, [getattr(each, "detail", "") for each in events])
    ((name, accepted),) = question["ground_truth"][0].items()
    calls = getattr(reply, "calls", [])
    right = len(calls) == 1 and calls[0].tool == identifier(name) and fits(calls[0].args, accepted)
    said = reply.model_dump_json(include={"calls", "answer", "text"})
    print(question["id"], form, "right" if right else "WRONG", said[:400], flush=True)
    tokens = {"prompt tokens": reply.prompt_tokens, "reply tokens": reply.completion_tokens}
    return Counter({"right": int(right), "no call": int(not calls)} | tokens)


def sign_test(wins, losses):
    """How often two equal formats would differ so much."""
    tail = sum(math.comb(wins + losses, n) for n in range(min(wins, losses) + 1))
    return min(1, 2 * tail / 2 ** (wins + losses))


async def compare(project, chosen):
    pairs = []
    for first in range(0, len(chosen), AT_ONCE):
        batch = chosen[first : first + AT_ONCE]
        done = await asyncio.gather(*(trial(project, q, form) for q in batch for form in FORMATS))
        pairs += zip(done[::2], done[1::2], strict=True)
        for form, results in zip(FORMATS, zip(*pairs, strict=True), strict=True):
            print(f"Of {len(pairs)}, {form}: {dict(sum(results, Counter()))}")
        only = Counter(own["right"] - plain["right"] for own, plain in pairs)
        chance = sign_test(only[1], only[-1])
        print(
            f"Right only in own: {only[1]}, only in json: {only[-1]}; p = {chance:.2f}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=FOLDER_HELP)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", type=json.loads, default={}, help="its settings, as JSON")
    options = parser.parse_args()
    chosen = sample(options.folder, options.count, options.seed)
    model = {"source": "HuggingFaceTB/SmolLM3-3B", "max_tokens": 256, "timeout": 3000}
    models = {form: model | options.model | {"tool_format": form} for form in FORMATS}
    crews = {name: crew for question in chosen for name, crew in crews_of(question)}
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        Project(models=models, crews=crews, ray=options.model.get("engine") == "vllm") as project,
    ):
        asyncio.run(compare(project, chosen))


if __name__ == "__main__":
    main()
