"""Runs a second on a simulated GPU: Callsheet, a bare loop, the best cap and Dynamo's routers.

It needs Linux, `uv`, `unshare` and `ip`. The first run installs NVIDIA Dynamo into FOLDER. Results
are kept there, and a trial that has one is not made again. A trial mostly waits for the simulated
clock, and takes 40 s to 8 minutes.
"""

import argparse
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gpu.model import Simulation
from benchmarks.gpu.trial import BARE, OURS, ROUTER, THUNDER, Trial
from benchmarks.gpu.workloads import HELD_OUT, WORKLOADS, workload
from callsheet.models.local.weights import model_folder

PACKAGES = ("ai-dynamo==1.6.0", "aisimulate==0.13.0.dev202610130000000070")
TOKENIZER = "HuggingFaceTB/SmolLM2-360M-Instruct"
CAPS = (6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 36, 40, 44, 48, 56, 64, 72, 80, 96, 112, 128, 160)
REAL_TIME = ("chats", "limitless", "one-replica", "four-replicas")
"""A faster clock also multiplies a contestant's own CPU time, which would show in these."""
SAME_RUNS = {"no-metrics": "loops", "silent": "loops"}
"""What a server tells makes no difference to the other contestants."""


def install(folder):
    env, model = folder / "env", folder / "model"
    if (model / "tokenizer_config.json").exists():
        return
    subprocess.run(["uv", "venv", "--clear", "--python", "3.11", env], check=True)
    pip = ["uv", "pip", "install", "--python", env / "bin/python", "--only-binary", ":all:"]
    subprocess.run([*pip, *PACKAGES], check=True)
    model.mkdir(exist_ok=True)
    (config,) = env.glob("lib/*/site-packages/aisimulate_core/*/Qwen--Qwen3-8B_config.json")
    shutil.copy(config, model / "config.json")
    source = Path(model_folder(TOKENIZER, None, print))
    shutil.copy(source / "tokenizer.json", model)
    settings = json.loads((source / "tokenizer_config.json").read_text())
    (model / "tokenizer_config.json").write_text(json.dumps(settings | {"model_max_length": 2**17}))


def contestants(name, episodes, caps):
    """The quick model sweeps every cap, and the mocker then runs the few that it finds best."""
    yield OURS, None
    if name in SAME_RUNS or name in ("chat-alone", "one-replica"):
        return
    yield BARE, None
    work = workload(name, episodes=episodes)
    if name == "chat-beside-batch" or work.limitless:  # Where no cap can be quicker than none.
        return
    yield ROUTER if work.replicas > 1 else THUNDER, None
    binding = [cap for cap in CAPS if cap * work.replicas < len(work.jobs)]
    for cap in sorted(binding, key=lambda cap: Simulation(work, cap).play()["seconds"])[:caps]:
        yield BARE, cap


def report(names, results):
    print("| workload | contestant | seconds | median | p99 | chats' p95 | cached | Callsheet |")
    print("|---|---|---|---|---|---|---|---|")
    for name in names:
        (ours,) = [x for x in results if (x["workload"], x["contestant"]) == (name, OURS)]
        peers = [x for x in results if x["workload"] == SAME_RUNS.get(name, name)]
        peers = [x for x in peers if x["contestant"] != OURS]
        capped = sorted((x for x in peers if x["cap"]), key=lambda x: x["seconds"])
        for x in [ours, *(x for x in peers if not x["cap"]), *capped[:1]]:
            who = f"Best cap, {x['cap']}" if x["cap"] else x["contestant"]
            times = [f"{x[key]:.1f}" if x[key] else "" for key in ("median", "p99", "chat_p95")]
            cells = [name + " (held out)" * (name in HELD_OUT), who, f"{x['seconds']:.0f}", *times]
            ratio = f"{x['seconds'] / ours['seconds']:.2f} times"
            print("|", " | ".join([*cells, f"{x['cached']:.0%}", ratio * (x is not ours)]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", help="tau-bench's gpt-4o-airline.json")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--speedup", type=float, default=3, help="of the simulated clock")
    parser.add_argument("--caps", type=int, default=3, help="how many of them the mocker runs")
    parser.add_argument("--at-once", type=int, default=2, help="trials")
    parser.add_argument("--again", action="store_true", help="run Callsheet again")
    options = parser.parse_args()
    folder, episodes = (
        options.folder.resolve(),
        options.episodes and Path(options.episodes).resolve(),
    )
    folder.mkdir(exist_ok=True)
    install(folder)
    names = [each for each in options.workloads if episodes or each != "tau-bench"]
    (file := folder / "results.jsonl").touch()
    keys = ("workload", "contestant", "cap", "speedup")
    kept = {tuple(x[k] for k in keys): x for x in map(json.loads, file.read_text().splitlines())}

    def result(key):
        if key in kept and not (options.again and key[1] == OURS):
            return kept[key]
        trial = Trial(*key, str(folder), episodes and str(episodes))
        found = dict(zip(keys, key, strict=True)) | trial.play()
        with file.open("a") as results:
            print(json.dumps(found), file=results)
        return found

    trials = [
        (name, *contestant, 1 if name in REAL_TIME else options.speedup)
        for name in dict.fromkeys([*names, *(SAME_RUNS[x] for x in names if x in SAME_RUNS)])
        for contestant in contestants(name, episodes, options.caps)
    ]
    with ThreadPoolExecutor(options.at_once) as pool:
        report(names, list(pool.map(result, trials)))


if __name__ == "__main__":
    main()
