"""The CPU and memory that each part of a service takes for the peers' run, as a table.

Memory is the most that a part's processes grow by under a burst, divided by its runs. For Redis it
is what the burst's runs hold once they have ended. CPU is the median of some smaller bursts.
"""

import argparse
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import redis

from benchmarks.mock_model import mock_model
from benchmarks.peers.contestants import OURS, started
from benchmarks.workload import all_at_once, by_process
from callsheet.roles.settings import Settings
from callsheet.store.local import project_store

REDIS, REST = "Redis", "Tool workers, Ray and the rest"
PARTS = {
    "RunnerActor": "Runner",
    "PlannerActor": "Planner",
    "Gateway": "Gateway",
    "valkey-server": REDIS,
    "redis-server": REDIS,
    "ToolExecutorActor": "Executor, without the tools' own work",
    "AuditorActor": "Auditor",
}


def by_part(amounts):
    parts = Counter()
    for name, amount in amounts.items():
        parts[PARTS.get(name, REST)] += amount
    return parts


def memory(service, runs):
    """By part, the resident bytes before the burst, and the bytes that a run adds."""
    processes = service.processes()

    def resident():
        return by_part(by_process(processes, lambda each: each.memory_info().rss))

    with (
        project_store(service.folder, Settings(), print) as address,
        redis.Redis.from_url(address.url) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        stored, idle, peak = server.info("memory")["used_memory"], resident(), Counter()
        burst = pool.submit(service.run, runs)
        while not burst.done():
            peak |= resident()
            time.sleep(0.25)
        burst.result()
        grown = peak - idle
        grown[REDIS] = server.info("memory")["used_memory"] - stored
    return idle, {part: amount / runs for part, amount in grown.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000, help="at once; a fifth as many for CPU")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    limits = all_at_once(options.runs) | {"actors": {"max": 1}}
    with mock_model() as (model, _), started(OURS, model, service=limits) as service:
        service.run(50)  # For what is imported or built only when it is needed.
        idle, grown = memory(service, options.runs)
        costs = [by_part(service.run(options.runs // 5)[1]) for _ in range(options.rounds)]
    parts = dict.fromkeys(PARTS.values())
    assert not (missing := parts.keys() - idle.keys()), f"No process was found for {missing}."
    cpu = {part: median(each[part] for each in costs) for part in [*parts, REST]}
    print("| part | CPU-ms a run | KB a run | idle MB |\n|---|---|---|---|")
    for part in parts:
        kilobytes, megabytes = grown.get(part, 0) / 1e3, idle[part] / 1e6
        print(f"| {part} | {cpu[part]:.1f} | {kilobytes:.0f} | {megabytes:.0f} |")
    print(f"| {REST} | {cpu[REST]:.1f} | | |")


if __name__ == "__main__":
    main()
