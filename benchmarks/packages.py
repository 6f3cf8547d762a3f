"""Install Callsheet as a user does, outside the checkout, and try `new`, `run` and `serve`.

    python -m benchmarks.packages [--ray]

It installs a wheel and a git URL of HEAD, each with the newest dependencies and no extras.
"""

import argparse
import ast
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import urljoin

import httpx

from benchmarks.workload import all_hold
from callsheet.testing import answer
from tests.cluster import free_port, healthy
from tests.commands import ROOT
from tests.model_server import ModelServer, eventually

# Imported only with an extra of Callsheet's.
OPTIONAL = {"anthropic", "boto3", "botocore", "crewai", "groq", "mistralai", "vllm"}
# Declared as parts of redis[hiredis], pydantic-ai-slim[openai] and pydantic-monty.
PARTS = {"hiredis", "openai", "pydantic-monty-client"}
REPLY = "We have plenty."
LINKS = re.compile(r"""(?:\bfrom |\bimport |\bhref=|\bsrc=)"([\w./-]+\.(?:js|css|svg))\"""")


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def plain(name):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", name)[0]).lower()


def contents(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    wrong = held.symmetric_difference(output("git", "ls-files", "callsheet", cwd=ROOT).splitlines())
    yield f"it holds the package's {len(held)} files and no others {sorted(wrong) or ''}", not wrong


def imports(site):
    modules = set()
    for file in (site / "callsheet").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                modules |= {each.name.partition(".")[0] for each in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {"callsheet", *PARTS, *map(plain, project["dependencies"])}
    offered = {
        file.parts[0].partition(".")[0]
        for each in distributions(path=[str(site)])
        if plain(each.name) in declared
        for file in each.files
    }
    missing = modules - offered - OPTIONAL - sys.stdlib_module_names
    yield f"it imports only what it declares {sorted(missing) or ''}", not missing


def console_files(http):
    """The page, and all that it links to or imports, with each one's status."""
    statuses, waiting = {}, {"/"}
    while waiting:
        got = http.get(path := waiting.pop())
        statuses[path] = got.status_code
        waiting |= {urljoin(path, each) for each in LINKS.findall(got.text)} - statuses.keys()
    return statuses


def add_reply(project):
    """The new project's own steps are all forced, so they would ask no model."""
    (project / "contracts/reply.yaml").write_text("{agent: storekeeper, description: Reply.}")
    settings = project / "callsheet.yaml"
    settings.write_text(settings.read_text().replace("[count]", "[count, reply]"))


def commands(program, project, model, way, env):
    options = ["--model", f"scripted@{model.url}", *way]
    done = output(program, "run", project, "-i", "item=mug", "--json", *options, env=env)
    first = json.loads(done)
    yield "run", (first["tasks"][0]["output"]["in_stock"], first["output"]) == (140, REPLY)
    url, key = f"http://127.0.0.1:{(port := free_port())}", env["CALLSHEET_API_KEY"]
    command = [program, "serve", project, "--port", str(port), *options]
    with (
        subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as service,
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=90) as http,
    ):
        try:
            eventually(lambda: service.poll() is not None or healthy(url) or time.sleep(0.5), 300)
            run = http.post("/v1/runs?wait=60", json={"input": {"item": "mug"}}).json()
            yield "serve", run["output"] == first["output"]
            found = {each["id"] for each in http.get("/v1/runs?q=mug").json()["runs"]}
            yield "a search finds both runs", found >= {first["id"], run["id"]}
            files = console_files(http)
            whole = len(files) == len(os.listdir(ROOT / "callsheet/serve/console"))
            yield f"the console's {len(files)} files", whole and set(files.values()) == {200}
        finally:
            service.send_signal(signal.SIGINT)
    yield "serve ends on Ctrl-C", service.returncode == 0


def installed(source, name, model, ray):
    unset = ("PYTHON", "VIRTUAL_ENV", "CALLSHEET_", "RAY_")
    env = {key: value for key, value in os.environ.items() if not key.startswith(unset)}
    env |= {"CALLSHEET_API_KEY": "k" * 32}
    home = Path(name).resolve()
    output("uv", "venv", "-q", "--python", sys.executable, home, env=env)
    output("uv", "pip", "install", "-q", "--python", home, source, env=env)
    yield from imports(next(home.glob("lib/*/site-packages")))
    output(program := home / "bin/callsheet", "new", project := Path(f"{name}-demo"), env=env)
    add_reply(project)
    for way in (["--inline"], []) if ray else (["--inline"],):
        for claim, holds in commands(program, project, model, way, env):
            yield f"{claim}, {'inline' if way else 'on Ray'}", holds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true", help="try the wheel on Ray too")
    ray, failed = parser.parse_args().ray, False
    commit = output("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.closing(ModelServer()) as model,
    ):
        model.respond = lambda _: answer(REPLY)
        output("uv", "build", "-q", "--out-dir", folder, ROOT)  # By way of the source archive.
        (wheel,) = Path(folder).glob("*.whl")
        for name, claims in [
            ("wheel", contents(wheel)),
            ("wheel", installed(wheel, "wheel", model, ray)),
            ("git", installed(f"git+{ROOT.as_uri()}@{commit}", "git", model, ray=False)),
        ]:
            failed |= not all_hold((f"{name}: {claim}", holds) for claim, holds in claims)
    print("A step failed." if failed else "All steps passed.")
    sys.exit(failed)


if __name__ == "__main__":
    main()
