"""The older manual's local commands on this release, held to what that manual says of them."""

import contextlib
import json
from pathlib import Path

import yaml

from tests.model_server import ModelServer

from .examples import storekeeper, tutorial_project
from .service import chat_at_the_prompt, command

CASES = [
    {
        "name": "a",
        "crew": "reservations",
        "input": {"item": "mug", "order": "1"},
        "expect": {"outcome": "reserved"},
    },
    {
        "name": "b",
        "crew": "reservations",
        "input": {"item": "teapot", "order": "2"},
        "decisions": ["reject"],
        "expect": {"effects": []},
    },
]


def claims(manual):
    """They needed Ray in that release, so they are not run there."""
    folder = tutorial_project(manual, "local")
    with contextlib.closing(ModelServer()) as server:
        server.respond = storekeeper
        settings = yaml.safe_load((file := folder / "callsheet.yaml").read_text())
        file.write_text(
            yaml.safe_dump(settings | {"models": {"default": {"url": server.url, "name": "m"}}})
        )
        here, inline = ("-p", folder), ("--inline", "--json")
        for item, order, outcome in [
            ("mug", 17, "reserved"),
            ("mug", 17, "already_reserved"),
            ("kettle", 18, "sold_out"),
        ]:
            done = command(
                "run", folder, "reservations", "-i", f"item={item}", "-i", f"order={order}", *inline
            )
            yield (
                f"the tutorial's {outcome}",
                (done["exit"], done["json"]["output"]["outcome"]) == (0, outcome),
            )
        for decision, code in {"approve": 0, "cancel": 1}.items():
            waits = command(
                "run", folder, "reservations", "-iitem=teapot", f"-iorder={decision}", *inline
            )
            listed = command("runs", "--status", "waiting", *here, "--json")["json"]
            run = waits["json"]["id"]
            yield "a run that waits", (waits["exit"], [each["id"] for each in listed]) == (3, [run])
            if code:
                command("cancel", run, *here)
                yield decision, command("runs", *here, "--json")["json"][0]["status"] == "cancelled"
            else:
                yield decision, command("resume", run, decision, *here, *inline)["exit"] == 0
        told = chat_at_the_prompt(folder, "stock", "--inline", messages=["mug"])
        yield "chat", (told["exit"], "140" in told["replies"]) == (0, True)
        Path("cases.yaml").write_text(yaml.safe_dump({"cases": CASES}))
        first = command("eval", "cases.yaml", "-k", 2, *here, *inline)
        Path("baseline.json").write_text(json.dumps(first["json"]))
        yield "eval", first["exit"] == 0
        server.respond = lambda _: storekeeper({"messages": [{"content": "stock: mug?"}]})
        worse = command("eval", "cases.yaml", "--baseline", "baseline.json", *here, *inline)
        yield "eval against a better baseline", worse["exit"] == 1
        stuck = command("run", folder, "reservations", "-iitem=mug", "-iorder=3", *inline)
        yield "a run that fails", (stuck["exit"], stuck["json"]["status"]) == (1, "failed")
        yield "an unknown crew", command("run", folder, "none", *inline)["exit"] == 2
        for line in (
            "trace",
            "verify",
            "freeze stock",
            "release stock",
            "keys create ann --tenant acme",
            "memory set ann language French",
            "memory list ann",
            "memory erase ann --yes",
        ):
            yield line, command(*line.split(), *here)["exit"] == 0
