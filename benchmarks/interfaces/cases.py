"""What a feature is made of, and how its project is written."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from aiohttp import web

from callsheet.engine.text import claims
from callsheet.testing import Reply
from tests.desk import this_turn

DONE, ASKED = "All done.", "Please see to it."
FEATURES = {}


def feature(usual, unit):
    """Registers a function from a crew's name and a size to a Case."""

    def register(build):
        FEATURES[build.__name__] = build, usual, unit
        return build

    return register


@dataclass
class Case:
    """A project, a request and a check.

    `tasks` are the crew's. They are played by one role, which has the crew's name and `role` as its
    other keys, and whose model gives the `replies` in order. Any other role just answers.
    `act` is a driver's verb with its arguments, and what it returns must hold `shows`.
    `facts` are those of the user's last run afterwards. `prepare` is not timed.
    """

    tasks: list[dict] = field(default_factory=lambda: [{"description": "{message}"}])
    crew: dict = field(default_factory=dict)
    role: dict = field(default_factory=dict)
    replies: list[Reply] = field(default_factory=lambda: [Reply(DONE)])
    settings: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    code: str = ""
    prepare: Callable = lambda via: None
    act: tuple = ("run",)
    shows: str = DONE
    facts: dict | None = field(default_factory=dict)
    view: tuple[str, str] | None = None
    alone: bool = False  # Its project cannot be merged with the others'.

    def check(self, shown, run):
        assert self.shows in shown, f"{self.shows!r} is not in {shown[-600:]!r}"
        if self.facts is None:
            return
        found = {
            "status": run.status,
            "model_calls": run.usage.model_calls,
            "tool_calls": run.usage.tool_calls,
            **{key: len(getattr(run, key)) for key in ("effects", "waits", "undone")},
            "evidence": len(run.tasks[-1].evidence),
            "sources": len(run.tasks[-1].sources),
        }
        for key, wanted in ({"status": "completed"} | self.facts).items():
            assert found[key] == wanted, f"{key} is {found[key]}, not {wanted}. {run.reason}"


def write_project(folder, cases, model):
    """One project, with a crew for each of the `cases`."""
    settings, files = defaultdict(dict, models={"default": {"url": model, "name": "mock"}}), {}
    for name, case in cases.items():
        files |= case.files
        for key, entries in case.settings.items():
            settings[key] |= entries
        if case.alone:
            continue
        names = [f"{name}_{number}" for number in range(len(case.tasks))]
        settings["crews"][name] = {"tasks": names} | case.crew
        files[f"roles/{name}.yaml"] = {"role": name} | case.role
        for key, task in zip(names, case.tasks, strict=True):
            files[f"contracts/{key}.yaml"] = (
                {"agent": name} | task if "description" in task else task
            )
        tools = files.get("tools.py") or Path(__file__).with_name("tools.py").read_text()
        files["tools.py"] = tools + case.code
    for name, data in (files | {"callsheet.yaml": dict(settings)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = data if isinstance(data, str) else yaml.dump(data, Dumper=yaml.CSafeDumper)
        (folder / name).write_text(text)
    return folder


def respond(name, case, body):
    """The mock model's reply. It counts a token for four characters, and streams word by word."""
    system = body["messages"][0]["content"]
    if system == claims.INSTRUCTIONS:
        reply = Reply("no")
    elif re.match(rf"You are ({name}|the front desk|a planner)\.", system):
        turn = this_turn(body) if case.replies[1:] else ()
        reply = case.replies[sum(each["role"] == "assistant" for each in turn)]
    else:
        reply = Reply(DONE)
    whole = reply.completion()
    whole["usage"]["prompt_tokens"] = len(re.sub(r";base64,[^\"]*", "", json.dumps(body))) // 4
    if not body.get("stream"):
        return web.json_response(whole)
    calls = whole["choices"][0]["message"].get("tool_calls", ())
    deltas = [{"content": word} for word in re.findall(r"\s*\S+", reply.content or "")]
    deltas += [{"tool_calls": [{"index": at} | each]} for at, each in enumerate(calls)]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    last = {"delta": {}, "finish_reason": reply.finish_reason}
    chunks.append({"choices": [last], "usage": whole["usage"]})
    text = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]\n\n"
    return web.Response(text=text, content_type="text/event-stream")
