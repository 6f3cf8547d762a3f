"""A real model as the agent, and another as the customer, scored as tau-bench scores them."""

import importlib
import secrets
import sys
from collections import Counter
from math import comb
from types import SimpleNamespace

from benchmarks.tau import OBJECTIONS, why
from benchmarks.tau_retail.shop import TRANSFER, expected_calls, project_of
from callsheet import Crew, Project, Role, Task

GREETING, STOP = "Hi! How can I help you today?", "###STOP###"


def briefing(task):
    """tau-bench's own prompt for its simulated user. Its model client is never called."""
    sys.modules.setdefault("litellm", SimpleNamespace(completion=None))
    user = importlib.import_module("tau_bench.envs.user").LLMUserSimulationEnv
    return user.build_system_prompt(None, task.instruction)


def customers(model):
    task = Task(agent=Role("Customer", backstory="{brief}"), description="{heard}", grounded="none")
    return Project(models={"default": model}, crews={"customer": Crew([task])})


def episode(domain, agent, customer, task, turns, log):
    """Whether the database ends as expected and the customer was told each expected output."""
    domain.reset()
    talk, told, seen = {"conversation": secrets.token_hex(8)}, [GREETING], Counter()
    for _ in range(turns):
        turn = customer.run("customer", {"brief": briefing(task), "heard": told[-1]}, **talk)
        if turn.output is None:
            raise SystemExit(f"The customer's model failed: {turn.reason.message}")
        log(f"  customer: {turn.output}")
        if STOP in turn.output:
            break
        run = agent.run(message=turn.output, user="customer", **talk)
        events = [entry.event for entry in agent.trace(run.id)]
        for event in events[seen[run.id] :]:
            if event.type in OBJECTIONS:
                log(f"    {event.type}: {why(event)}")
            for each in event.calls if event.type == "calls_proposed" else ():
                log(f"    {each.tool} {each.args}")
        seen[run.id] = len(events)
        told.append(run.waiting.message if run.waiting else run.output or "Sorry, that went wrong.")
        log(f"  agent, {run.status}: {told[-1]} {run.reason.message if run.reason else ''}")
        if any(name == TRANSFER for name, _ in domain.ran):
            break
    said = [each.lower().replace(",", "") for each in told]
    informed = all(any(output.lower() in each for each in said) for output in task.outputs)
    return informed and domain.is_as_after(expected_calls(task))


def pass_hat(passes, trials, k):
    """The chance that k trials of a task all pass, as a mean over the tasks."""
    return sum(comb(each, k) / comb(trials, k) for each in passes) / len(passes)


def measure(domain, tasks, options):
    def log(line):
        if options.verbose:
            print(line, flush=True)

    passes = []
    with (
        project_of(domain, options.model, not options.unguarded) as agent,
        customers(options.user or options.model) as customer,
    ):
        for number, task in tasks.items():
            trials = range(options.k)
            passed = sum(episode(domain, agent, customer, task, options.turns, log) for _ in trials)
            print(f"task {number}: {passed} of {options.k} passed", flush=True)
            passes.append(passed)
    for k in range(1, options.k + 1):
        print(f"pass^{k}: {pass_hat(passes, options.k, k):.3f}")
