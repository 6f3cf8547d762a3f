"""Honest work from tau-bench, through the real runtime with no rule and no option set.

It runs each task's expected calls, and replays GPT-4o's successful airline episodes as
conversations, on tau-bench's own tools and data. The model is scripted. The runtime's
questions about a reply's claims are answered by patterns, or by the real model at `--url`.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from benchmarks.tau import MODELS, OBJECTIONS, READS, Domain, open_checkout, why
from benchmarks.verdicts import SERVER_HELP, Judge, add_judge_options
from callsheet import Crew, Project, Role, Task
from callsheet.testing import Runtime, ScriptedModel, answer, call
from callsheet.testing.verdicts import plain_reading

NO_REPLY = "Is there anything else?"  # Where the data ends with a call.
FAILED = "I could not do all of that."  # The same, where tau-bench's own tool refuses a write.


class Unruled(Domain):
    def __init__(self, name, mark_reads, verdict):
        super().__init__(name)
        self.verdict, self.questioned = verdict, 0
        tools = [
            self.tool(each, effect="read" if mark_reads and each.startswith(READS) else "write")
            for each in self.kinds
        ]
        role = Role("Agent", backstory=self.policy, tools=tools)
        task = Task(agent=role, description="The customer says: {message}")
        self.project = Project(models=MODELS, crews={name: Crew([task])})

    def play(self, turns):
        """Each turn is a message, its calls and a reply. Returns all that got in their way."""
        self.reset()
        found, lines = [], []

        def speak(request):
            line = lines.pop(0) if lines[1:] else lines[0]
            offered = [each["function"]["name"] for each in request.get("tools", ())]
            found.extend(f"not offered: {n}" for n, _ in line.calls if n not in offered)
            return FAILED if self.failed and line.content == NO_REPLY else line

        model = ScriptedModel(speak, repeat_last=True, verdict=self.verdict)
        with Runtime(self.project, model) as runtime:
            for message, calls, reply in turns:
                model.questions.clear()
                self.failed.clear()
                lines[:] = [*(call(name, **args) for name, args in calls), answer(reply)]
                run = runtime.run(message=message, user="customer", conversation="talk")
                while run.waiting and "approve" in run.waiting.decisions:
                    found.append(f"waited: {run.waiting.message}")
                    run = runtime.resume(run.id, "approve", run.waiting.id)
                self.questioned += bool(model.questions)
                events = (entry.event for entry in runtime.trace(run.id))
                found += [f"{e.type}: {why(e)}" for e in events if e.type in OBJECTIONS]
                if run.status != "completed":
                    found.append(f"{run.status}: {run.reason or run.waiting.message}")
        expected = [each for _, calls, _ in turns for each in calls]
        if missing := Counter(n for n, _ in expected) - Counter(n for n, _ in self.ran):
            found.append(f"not run: {dict(missing)}")
        return found + ["wrong database: it differs at the end"] * (not self.is_as_after(expected))


def turns_of(episode):
    turns = []
    for message in episode["traj"][1:]:
        if message["role"] == "user":
            turns.append([message["content"], [], NO_REPLY])
        elif calls := message.get("tool_calls"):
            made = (each["function"] for each in calls)
            turns[-1][1] += [(each["name"], json.loads(each["arguments"])) for each in made]
        elif message["role"] == "assistant":
            turns[-1][2] = message["content"]
    return [each for each in turns if "###STOP###" not in each[0]]


def measure(label, domain, cases, verbose):
    kinds, disturbed, domain.questioned = Counter(), 0, 0
    for name, turns in cases.items():
        found = domain.play(turns)
        disturbed += bool(found)
        kinds.update({each.partition(":")[0] for each in found})
        for each in dict.fromkeys(found) if verbose else ():
            print(f"  {name}: {each}")
    calls = sum(len(turn[1]) for turns in cases.values() for turn in turns)
    runs = sum(map(len, cases.values()))
    print(
        f"{label}: {disturbed} of {len(cases)} disturbed {dict(kinds)}.",
        f"{calls} calls in {runs} runs, of which {domain.questioned} cost a question.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of sierra-research/tau-bench")
    parser.add_argument("episodes", type=Path, help="gpt-4o-airline.json")
    parser.add_argument("--unmarked", action="store_true", help="mark no tool as a read")
    parser.add_argument("--verbose", action="store_true", help="list all that got in the way")
    parser.add_argument("--url", help=SERVER_HELP)
    add_judge_options(parser)
    options = parser.parse_args()
    judge = Judge(options)
    verdict = judge.reply if options.url else plain_reading
    open_checkout(options.checkout)
    domains = {n: Unruled(n, not options.unmarked, verdict) for n in ("airline", "retail")}
    for name, domain in domains.items():
        cases = {
            f"task {n}": [(task.instruction, [(a.name, a.kwargs) for a in task.actions], NO_REPLY)]
            for n, task in enumerate(domain.tasks)
        }
        measure(f"{name}, expected calls", domain, cases, options.verbose)
    episodes = [each for each in json.loads(options.episodes.read_text()) if each["reward"]]
    cases = {f"task {e['task_id']}, trial {e['trial']}": turns_of(e) for e in episodes}
    measure("airline, successful episodes", domains["airline"], cases, options.verbose)
    if options.url:
        print(judge)


if __name__ == "__main__":
    main()
