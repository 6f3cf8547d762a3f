"""What the runs ask of a model, in tokens and simulated seconds. Each workload is seeded."""

import itertools
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

CACHE_TOKENS = 176_000
_CHARS_PER_TOKEN = 3.5


class Step(NamedTuple):
    """One model call, and the tool's result that follows it. The last call has none."""

    reply: int
    result: int = 0
    tool_seconds: float = 0


@dataclass(frozen=True)
class Job:
    request: int
    steps: list[Step]
    arrives: float = 0
    chat: bool = False


@dataclass(frozen=True)
class Workload:
    """`tells` is what the server gives away: its `capacity` on /metrics, and `cached` tokens."""

    system: int
    jobs: list[Job]
    replicas: int = 1
    tells: tuple[str, ...] = ("capacity", "cached")
    limitless: bool = False


def _job(chance, request, calls, reply, result, tool_seconds, **rest):
    steps = [
        Step(chance.randint(*reply), chance.randint(*result), chance.uniform(*tool_seconds))
        for _ in range(chance.randint(*calls))
    ]
    return Job(chance.randint(*request), [*steps[:-1], Step(steps[-1].reply)], **rest)


def loops(chance, count=120, tool_seconds=(0.1, 1)):
    shape = (200, 400), (5, 13), (30, 90), (400, 1100), tool_seconds
    return Workload(1200, [_job(chance, *shape) for _ in range(count)])


def chats(chance):
    shape = (50, 300), (1, 3), (50, 200), (100, 300), (0.05, 0.3)
    return Workload(1200, [_job(chance, *shape, chat=True) for _ in range(200)])


def _arrivals(chance, rate, count, first=0):
    return itertools.accumulate((chance.expovariate(rate) for _ in range(count - 1)), initial=first)


def mixed(chance):
    small = (100, 600), (2, 4), (30, 120), (200, 600), (0.1, 2)
    large = (2000, 6000), (8, 14), (50, 150), (1500, 3500), (0.1, 2)
    jobs = [
        _job(chance, *(large if chance.random() < 0.2 else small), arrives=at)
        for at in _arrivals(chance, 1.2, 150)
    ]
    return Workload(1200, jobs)


def chat_alone(chance):
    shape = (100, 1000), (1, 2), (50, 150), (100, 300), (0.05, 0.3)
    jobs = [_job(chance, *shape, arrives=at, chat=True) for at in _arrivals(chance, 0.6, 100, 20)]
    return Workload(1200, jobs)


def chat_beside_batch(chance):
    turns = chat_alone(chance)
    return replace(turns, jobs=turns.jobs + loops(chance).jobs)


def tau_bench(chance, path):
    """Each episode is one run. What the user says next comes back as a tool's result does."""

    def tokens(*messages):
        texts = [(m.get("content") or "") + json.dumps(m.get("tool_calls") or "") for m in messages]
        return max(1, round(len("".join(texts)) / _CHARS_PER_TOKEN))

    with open(path) as file:
        episodes, jobs = [each["traj"] for each in json.load(file)], []
    for episode in episodes:
        said = [at for at, message in enumerate(episode) if message["role"] == "assistant"]
        steps = [
            Step(tokens(episode[at]), tokens(*episode[at:until]), chance.uniform(0.1, 1))
            for at, until in itertools.pairwise(said)
        ]
        last = Step(tokens(episode[said[-1]]))
        jobs.append(Job(tokens(*episode[1 : said[0]]), [*steps, last]))
    return Workload(tokens(episodes[0][0]), jobs)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    "loops": loops,
    "chats": chats,
    "slow-tools": lambda chance: loops(chance, tool_seconds=(10, 30)),
    "limitless": lambda chance: replace(loops(chance), tells=(), limitless=True),
    "mixed": mixed,
    "tau-bench": tau_bench,
    "no-metrics": lambda chance: replace(loops(chance), tells=("cached",)),
    "silent": lambda chance: replace(loops(chance), tells=()),
    "one-replica": loops,
    "four-replicas": lambda chance: replace(loops(chance, 480), replicas=4),
    "chat-alone": chat_alone,
    "chat-beside-batch": chat_beside_batch,
}
HELD_OUT = ("mixed", "tau-bench")
"""The policy was tuned on the others, with seeds from 1. What is reported has seed 0."""


def workload(name, seed=0, episodes=None):
    return WORKLOADS[name](random.Random(seed), *[episodes] * (name == "tau-bench"))


def noisy_seconds(job, step):
    """A limitless server's latency, which is the same for every contestant."""
    return 4 * random.Random(f"{job} {step}").lognormvariate(0, 0.6)


_WORDS = """the of and to in is that for it as with was on be by at this have from or one had not
but what all were when we there can an your which their said if do will each about how up out them
then she many some so these would other into has more her two like him see time could no make than
first been its who now people my made over did down only way find use may water long little very
after words called just where most know get through back much before go good new write our used"""


def text(tokens, *seed):
    """Words that are one token each."""
    return " ".join(random.Random(str(seed)).choices(_WORDS.split(), k=tokens))
