"""Try an older release's manual on that release and on this one, and compare what happens.

    python -m benchmarks.compatibility OLD_CHECKOUT [--ray]

What is added makes no difference. Whatever else differs needs a step in CHANGELOG.md.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.commands import ROOT

from . import deploy, local

# What may differ, with words of its step in the changelog.
STEPS = {
    r"\.target_requests$": "`target_requests: 32`",
    r"\.tool_choice\b": "`tool_choice: {above: 15, offer: 8}`",
    r"\.usage\.(model_calls|\w+_tokens)$": "[forced step]",
    r"over_http\.chat that waits\.": "is a reply, not a 422",
    r"over_http\.erase nobody\.": "unknown user is a 404",
    r"<run_accepted>\.format$": "journals are in format 2",
    r"crewai_projects\.a write that raises\.(status|reason)$": "If a tool raises",
    r"/timeline": "`/timeline`",
}
# These take all that they took, or were never in the manual.
HARMLESS = (
    r"names\.(TaskContract\.description|Task\(description\)|Runtime\(model\))$",  # Now optional.
    r"names\.Settings\.models\.\*\.url as string",  # A text is read as a list of one.
    r"POST /v1/chat/completions body\.messages\.\*\.(role|content)",  # They take more kinds.
    r"<task_skipped>\.condition$",  # It has a default, and is still always sent.
    r"names\.AsyncClient\.settle",
)


def observed(checkout, manual, folder):
    folder.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    env["PYTHONPATH"] = f"{checkout}:{ROOT / 'benchmarks'}"
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    command = [sys.executable, "-B", "-m", "compatibility.observe", manual, "seen.json"]
    subprocess.run(command, cwd=folder, env=env, check=True)
    return json.loads((folder / "seen.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="a checkout of the older release")
    parser.add_argument("--ray", action="store_true", help="also try `deploy`, on a local cluster")
    options = parser.parse_args()
    old = options.old.resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        before, after = observed(old, old, Path("old")), observed(ROOT, old, Path("new"))
        claims = [*local.claims(old), *(deploy.claims(old) if options.ray else ())]
    broken = [path for path in before | after if path.endswith(" raised")]
    broken += [claim for claim, holds in claims if not holds]
    changelog, listed = " ".join((ROOT / "CHANGELOG.md").read_text().split()), Counter()
    for path, value in before.items():
        if (now := after.get(path, "missing")) == value or any(
            re.search(x, path) for x in HARMLESS
        ):
            continue
        if steps := [x for at, x in STEPS.items() if re.search(at, path) and x in changelog]:
            listed[steps[0]] += 1
        else:
            broken.append(f"{path} was {value!r}, and is {now!r}")
    print(
        f"{len(before):,} names, defaults and results compared, and {len(claims)} commands checked."
    )
    for step, count in listed.items():
        print(f"{count} differ as the changelog says: {step}")
    for each in broken:
        print(f"FAILED: {each}")
    print("Broken." if broken else "The older manual holds, apart from the changelog's steps.")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
