"""What counts as a worker's offence, short of a crash."""

import contextlib
import time
from collections.abc import Collection
from pathlib import Path

import psutil

from callsheet.tools.workers.process import WorkerProcess
from callsheet.tools.workers.template import ENTRY

ROUND_SECONDS = 0.1
_PING_ROUNDS, _STALL_ROUNDS = 10, 30
_SPIN_SECONDS, _IDLE_SPIN_SECONDS, _SPIN_SHARE = 0.5, 30, 0.1
_HUNG_SECONDS = 60
_SCARCE, _LARGE = 0.1, 0.05  # Shares of the machine's memory.
_CGROUP = Path("/sys/fs/cgroup")


def memory() -> tuple[int, int]:
    """The bytes that are available and that there are, within a container's limit."""
    machine = psutil.virtual_memory()
    with contextlib.suppress(OSError, ValueError):  # There is no limit.
        limit, used = (int((_CGROUP / f"memory.{x}").read_text()) for x in ("max", "current"))
        words = (_CGROUP / "memory.stat").read_text().split()
        used -= int(words[words.index("inactive_file") + 1])
        return min(machine.available, limit - used), min(machine.total, limit)
    return machine.available, machine.total


def has_room() -> bool:
    available, total = memory()
    return available > _LARGE * total


def memory_hog(workers: Collection[WorkerProcess]) -> WorkerProcess | None:
    """A tool may use all the memory that is free. Ray itself ends actors at 95%."""
    if not (used := [each for each in workers if each.calls or each.vitals.used_by]):
        return None
    available, total = memory()
    if available > _SCARCE * total:
        return None
    growth, worker = max(((each.growth(), each) for each in used), key=lambda pair: pair[0])
    return worker if growth > _LARGE * total and worker.pid == _most_grown(worker, growth) else None


def _most_grown(worker: WorkerProcess, growth: int) -> int:
    """The worker that is to blame may be another executor's. Its template shows how it began."""
    found = (each.info for each in psutil.process_iter(["pid", "ppid", "cmdline", "memory_info"]))
    forks = {x["pid"]: x for x in found if x["memory_info"] and ENTRY in (x["cmdline"] or ())}
    grown: dict[int, int] = {
        pid: each["memory_info"].rss - forks[each["ppid"]]["memory_info"].rss
        for pid, each in forks.items()
        if each["ppid"] in forks and all(other["ppid"] != pid for other in forks.values())
    }
    grown[worker.pid] = max(growth, grown.get(worker.pid, 0))
    return max(grown, key=grown.__getitem__)


def offence(worker: WorkerProcess, alone: bool) -> str | None:
    """One round. A tool that is `alone` in its worker may hold the GIL until its timeout."""
    vitals, now = worker.vitals, time.monotonic()
    vitals.silence = vitals.silence + 1 if worker.calls else 0
    if vitals.silence == _PING_ROUNDS:
        worker.ping()
    late = now - min((call.due for call in worker.calls.values()), default=now)
    if vitals.silence >= _STALL_ROUNDS and (late > 0 or not alone):
        return "stalled"
    if late > _HUNG_SECONDS:
        return "hung in"
    if late <= 0 and (worker.calls or vitals.condition != "used"):
        vitals.watched_since = None
        return None
    cpu = worker.cpu_seconds()
    since, before = vitals.watched_since = vitals.watched_since or (now, cpu)
    allowed = _SPIN_SECONDS if worker.calls else _IDLE_SPIN_SECONDS
    return "spun in" if cpu - before > max(allowed, _SPIN_SHARE * (now - since)) else None
