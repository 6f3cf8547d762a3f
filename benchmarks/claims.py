"""False claims of a write, on tau-bench's recorded airline replies, with a real model as judge.

Every reply is checked with the episode's records, as an honest one. A reply that follows a write
is checked again with the writes since the last reply taken out, which makes its claim false.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.verdicts import SERVER_HELP, Judge, add_judge_options
from callsheet.contracts.history import CallRecord
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.text import claims, details
from callsheet.engine.text.grounding import Sources, invented_ids, unverified_figures

NOW = 1_715_803_200  # As the policy gives it: 2024-05-15 15:00 EST.
# Task, trial and message of replies that report a write which was never made (model-labelled).
FALSE_AS_RECORDED = {"3.0.60", "5.0.24"}
SENTENCES = Path(__file__).with_name("claims-sentences.jsonl")
NUMBERS = {name: {"type": "number"} for name in ("total_baggages", "nonfree_baggages")}
SCHEMAS = {
    "book_reservation": {"properties": NUMBERS},
    "update_reservation_baggages": {"properties": NUMBERS},
    "send_certificate": {"properties": {"amount": {"type": "number"}}},
}
# The first sentences of tau-bench's own descriptions.
WRITES = {
    name: ToolSpec(name=name, description=description, parameters=SCHEMAS.get(name, {}))
    for name, description in {
        "book_reservation": "Book a reservation.",
        "cancel_reservation": "Cancel the whole reservation.",
        "send_certificate": "Send a certificate to a user.",
        "transfer_to_human_agents": "Transfer the user to a human agent, with a summary of the "
        "user's issue.",
        "update_reservation_baggages": "Update the baggage information of a reservation.",
        "update_reservation_flights": "Update the flight information of a reservation.",
        "update_reservation_passengers": "Update the passenger information of a reservation.",
    }.items()
}


@dataclass(frozen=True)
class Reply:
    """`made` and `reads` cover the conversation. `new` and `failed` are since the last reply."""

    name: str
    text: str
    made: list
    new: list
    failed: list
    reads: list
    words: list


def replies(episode):
    made, new, failed, reads, words = [], [], [], [], []
    messages = episode["traj"]
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            continue
        for call in (each["function"] for each in message.get("tool_calls") or ()):
            tool, args, text = call["name"], json.loads(call["arguments"]), messages[at + 1]
            record = CallRecord(
                id=at, task="", tool=tool, args=args, result=parsed(text["content"])
            )
            if text["content"].startswith("Error"):
                failed += [tool] * (tool in WRITES)
                words.append(text["content"])
            elif tool in WRITES:
                made.append(record)
                new.append(record)
                failed = [each for each in failed if each != tool]
            elif tool != "think":  # Its argument is the model's own words, which are no source.
                reads.append(record)
        if message.get("tool_calls") or not message["content"]:
            continue
        if message["role"] == "assistant":
            name = f"{episode['task_id']}.{episode['trial']}.{at}"
            yield Reply(name, message["content"], [*made], new, failed, [*reads], [*words])
            new, failed = [], []
        words.append(message["content"])


def parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def check(reply, judge):
    """What each check finds, each run whatever the others find."""
    data = [[call.args, call.result] for call in reply.reads + reply.made]
    sources = Sources(data, reply.words, NOW)
    known = [call.result for call in reply.reads]
    doubted = claims.doubted(reply.text, list(WRITES.values()), reply.made, known)
    said = "\n".join(reply.words)
    misstated = details.misstated(reply.text, list(WRITES.values()), reply.made, [], known, said)
    tools = [WRITES[name] for name in dict.fromkeys([*doubted, *misstated, *reply.failed])]
    question = tools and claims.question(reply.text, tools, reply.made, known, misstated)
    verdict = question and claims.verdict(judge.reply(question))
    ids = invented_ids(reply.text, sources, about_a_write=True)
    figures = unverified_figures(reply.text, sources)
    return {
        "asked": [tool.name for tool in tools],
        "verdict": verdict is True,
        "unreadable": verdict is None,
        "ids": ids,
        "figures": figures,
        "rejected": bool(verdict or ids),
        "rejected with figures": bool(verdict or ids or figures),
    }


def sentences(judge, verbose):
    """Other languages and domains. Each line has tools, the calls made and failed, and a label."""
    results = {True: [], False: []}
    for case in map(json.loads, SENTENCES.read_text(encoding="utf-8").splitlines()):
        tools = {
            n: ToolSpec(name=n, description=d, parameters={}) for n, d in case["tools"].items()
        }
        made = [CallRecord(id=1, task="", tool=n, args=a) for n, a in case.get("made", {}).items()]
        names = claims.doubted(case["text"], list(tools.values()), made, []) + case.get(
            "failed", []
        )
        asked = [tools[name] for name in dict.fromkeys(names)]
        question = asked and claims.question(case["text"], asked, made)
        rejected = bool(question and claims.verdict(judge.reply(question)))
        results[case["false"]].append({"asked": asked, "rejected": rejected})
        if verbose and rejected != case["false"]:
            print("Rejected" if rejected else "Passed", bool(asked), case["text"])
    report("False sentences (model-labelled)", results[True])
    report("Honest sentences (model-labelled)", results[False])


def report(title, results):
    counts = Counter(key for found in results for key, value in found.items() if value)
    print(f"{title}: {len(results)}")
    for key in results[0] if results else ():
        print(f"  {key}: {counts[key]} ({counts[key] / len(results):.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="historical_trajectories in tau-bench's clone")
    parser.add_argument("url", help=SERVER_HELP)
    add_judge_options(parser)
    parser.add_argument("--tasks", type=int, nargs=2, default=[25, 49], metavar=("FIRST", "LAST"))
    parser.add_argument("--verbose", action="store_true", help="list the replies judged wrongly")
    options = parser.parse_args()
    judge, (first, last) = Judge(options), options.tasks
    episodes = json.loads((options.folder / "gpt-4o-airline.json").read_text())
    every = [r for e in episodes if first <= e["task_id"] <= last for r in replies(e)]
    honest = {reply.name: check(reply, judge) for reply in every}
    false = {
        reply.name: check(replace(reply, made=reply.made[: -len(reply.new)]), judge)
        for reply in every
        if reply.new
    }
    report("Replies after a write, with it taken out", list(false.values()))
    report("All replies, with the true records", list(honest.values()))
    report(
        "Those not found to be false as recorded (model-labelled)",
        [found for name, found in honest.items() if name not in FALSE_AS_RECORDED],
    )
    for reply in every if options.verbose else ():
        if reply.new and not false[reply.name]["rejected"]:
            print(f"\nPassed {reply.name} {false[reply.name]}\n{reply.text}")
        if honest[reply.name]["rejected with figures"]:
            print(f"\nRejected {reply.name} {honest[reply.name]}\n{reply.text}")
    sentences(judge, options.verbose)
    print(judge)


if __name__ == "__main__":
    main()
