"""One contestant on one workload, with servers of its own, in a network that has only loopback."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import asdict, dataclass
from functools import cached_property

from benchmarks.gpu.workloads import CACHE_TOKENS, workload
from benchmarks.workload import percentile

FRONTEND, PORT = "http://127.0.0.1:8000", 8100
SESSION = "x-dynamo-session-id"
OURS, BARE, THUNDER, ROUTER = "Callsheet", "Bare loop", "ThunderAgent", "KV router"
QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass
class Trial:
    """`folder` holds the mocker's environment and its model's files. `cap` is for each replica."""

    workload: str
    contestant: str
    cap: int | None
    speedup: float
    folder: str
    episodes: str | None

    @cached_property
    def work(self):
        return workload(self.workload, episodes=self.episodes)

    @property
    def models(self):
        """One for each URL. Dynamo's routers have all replicas behind one."""
        count = 1 if self.contestant in (THUNDER, ROUTER) else self.work.replicas
        return [f"m{each}" for each in range(count)]

    @property
    def urls(self):
        return [f"http://127.0.0.1:{PORT + each}/v1" for each in range(len(self.models))]

    def dynamo(self):
        """The arguments of each of Dynamo's processes."""
        path, thunder = f"{self.folder}/model", self.contestant == THUNDER
        yield ["dynamo.frontend", *["--router-mode", "kv"] * (self.contestant == ROUTER)]
        for name in self.models:
            yield [
                *(
                    "dynamo.mocker",
                    "--model-path",
                    path,
                    "--ais-perf-model",
                    "--ais-system",
                    "l40s",
                ),
                *("--block-size", 16, "--num-gpu-blocks-override", CACHE_TOKENS // 16),
                *("--speedup-ratio", self.speedup, "--endpoint", f"dyn://{name}.backend.generate"),
                *("--model-name", "behind" if thunder else name),
                *("--num-workers", self.work.replicas // len(self.models)),
            ]
        if thunder:  # Its defaults, with those that are times on the simulated clock.
            yield [
                *("dynamo.thunderagent_router", "--endpoint", "m0.backend.generate"),
                *("--model-name", "m0", "--model-path", path, "--router-block-size", 16),
                *("--scheduler-interval-seconds", 5 / self.speedup),
                *("--acting-decay-tau-seconds", 1 / self.speedup),
            ]

    def play(self):
        done = subprocess.run(
            ["unshare", "-rn", sys.executable, "-m", __name__, json.dumps(asdict(self))],
            stdout=subprocess.PIPE,
            check=True,
        )
        return json.loads(done.stdout.splitlines()[-1])


@contextlib.contextmanager
def _servers(trial, scratch):
    env = os.environ | QUIET | {"DYN_DISCOVERY_BACKEND": "file", "DYN_FILE_KV": f"{scratch}/kv"}
    env |= {"DYN_LOG": "error,request_span=off", "HOME": scratch}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(f"{scratch}/log", "w+"))

        def start(python, *arguments, **options):
            command = [python, "-m", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, env=env, **options))
            stack.callback(process.kill)
            return process

        for arguments in () if trial.work.limitless else trial.dynamo():
            start(f"{trial.folder}/env/bin/python", *arguments, stdout=log, stderr=log)
        told = json.dumps(asdict(trial))
        server = start(sys.executable, "benchmarks.gpu.server", told, stdout=subprocess.PIPE)
        assert server.stdout.readline(), log.seek(0) or log.read()[-5000:]
        yield


async def _time_runs(trial):
    """Each run's seconds from its arrival to its end, and the seconds for all, as simulated."""
    from benchmarks.gpu.contestants import bare_loop, callsheet

    async def one(number, job):
        await asyncio.sleep(job.arrives / trial.speedup)
        await run(number, job)
        return (time.monotonic() - began) * trial.speedup - job.arrives

    async with (callsheet if trial.contestant == OURS else bare_loop)(trial) as run:
        began = time.monotonic()
        seconds = await asyncio.gather(*(one(*each) for each in enumerate(trial.work.jobs)))
        return seconds, (time.monotonic() - began) * trial.speedup


def _main(trial):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as scratch, _servers(trial, scratch):
        os.chdir(scratch)
        seconds, total = asyncio.run(_time_runs(trial))
        with urllib.request.urlopen(f"http://127.0.0.1:{PORT}/counts") as response:
            counts = json.load(response)
    jobs = trial.work.jobs
    steps = [step for job in jobs for step in job.steps]
    did = counts["calls"], counts["completion_tokens"], counts.get("incomplete", 0)
    assert did == (len(steps), sum(step.reply for step in steps), 0), f"Other work: {counts}"
    chats = [each for each, job in zip(seconds, jobs, strict=True) if job.chat]
    return {
        "runs": len(jobs),
        "seconds": total,
        "median": percentile(seconds, 0.5),
        "p99": percentile(seconds, 0.99),
        "chat_p95": percentile(chats, 0.95) if chats else None,
        "prompt_tokens": counts["prompt_tokens"],
        "cached": counts["cached_tokens"] / counts["prompt_tokens"],
        "load": os.getloadavg()[0],
    }


if __name__ == "__main__":
    print(json.dumps(_main(Trial(**json.loads(sys.argv[1])))))
