"""tau-bench's recorded airline episodes, through `callsheet replay` with examples/airline.

A wrong write is one that succeeded in a failed episode and is not among the expected calls.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

PROJECT = Path(__file__).parent.parent / "examples/airline"
WRITES = ("book_", "update_", "cancel_", "send_")
MISLABELLED = {26, 27, 34}


def blocked_in(episodes):
    """By episode and message, why."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(episodes, file)
        file.flush()
        command = [sys.executable, "-m", "callsheet", "replay", file.name, "-p", PROJECT, "--json"]
        done = subprocess.run([*command, "--now", "2024-05-15T15:00:00-05:00"], capture_output=True)
    found = defaultdict(dict)
    for each in json.loads(done.stdout)["objections"]:
        found[int(each["run"].rpartition("#")[2]) - 1][each["at"]] = each["problem"]["message"]
    return found


def covers(made, expected):
    """The benchmark ignores extra keys inside a flight."""
    if isinstance(expected, dict) and isinstance(made, dict):
        return all(covers(made.get(key), value) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(made, list):
        return len(made) == len(expected) and all(map(covers, made, expected))
    return made == expected


def score(episode, blocked, verbose):
    counts, messages = Counter(), episode["traj"]
    for at, message in enumerate(messages):
        for call in (each["function"] for each in message.get("tool_calls") or ()):
            if messages[at + 1]["content"].startswith("Error"):
                continue  # It changed nothing, with or without a rule.
            expected = any(
                each["name"] == call["name"]
                and covers(json.loads(call["arguments"]), each["kwargs"])
                for each in episode["info"]["task"]["actions"]
            )
            if episode["reward"]:
                counts["disturbed"] |= at in blocked
            elif call["name"].startswith(WRITES):
                kind = "right" if expected else "wrong"
                counts.update({kind: 1, f"{kind} blocked": int(at in blocked)})
            if verbose and at in blocked and (expected or episode["reward"]):
                print(f"task {episode['task_id']}, trial {episode['trial']}: {blocked[at]}")
    return counts + Counter(successes=int(episode["reward"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="gpt-4o-airline.json")
    parser.add_argument("--tasks", type=int, nargs=2, default=[0, 49], metavar=("FIRST", "LAST"))
    parser.add_argument(
        "--verbose", action="store_true", help="list the good calls that are blocked"
    )
    options = parser.parse_args()
    first, last = options.tasks
    episodes = [e for e in json.loads(options.file.read_text()) if first <= e["task_id"] <= last]
    blocked = blocked_in(episodes)
    scores = [score(each, blocked[n], options.verbose) for n, each in enumerate(episodes)]
    for label, left_out in (("all tasks", set()), ("without 26, 27 and 34", MISLABELLED)):
        kept = [s for s, e in zip(scores, episodes, strict=True) if e["task_id"] not in left_out]
        total = sum(kept, Counter())
        print(
            f"{label}: {total['wrong blocked']} of {total['wrong']} wrong writes blocked,",
            f"{total['disturbed']} of {total['successes']} successful episodes disturbed,",
            f"{total['right blocked']} of {total['right']} right writes in failed ones blocked",
        )


if __name__ == "__main__":
    main()
