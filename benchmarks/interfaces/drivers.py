"""The interfaces. Each verb returns what its caller was shown."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.interfaces.cases import ASKED
from callsheet.cli.connect import with_store
from tests.commands import callsheet


class NotOffered(Exception):
    """The interface has no way to do this."""


@dataclass
class Driver:
    """`api` is the Project or the Client that reaches its runs, and `last` the user's latest."""

    api: object
    folder: Path
    service: object
    crew: str
    user: str
    last: object = None
    commands: int = 0

    def __getattr__(self, verb):
        raise NotOffered(verb)


def _shown(run):
    return f"{run.status} {run.output} {run.reason} {run.waiting}"


class Python(Driver):
    def run(self, given=None, **options):
        options |= {"input": given} if given else {"message": ASKED}
        return _shown(self.api.run(self.crew, user=self.user, **options))

    def route(self):
        return _shown(self.api.run(message=ASKED, user=self.user))

    def stream(self):
        pieces = self.api.stream(self.crew, message=ASKED, user=self.user)
        return "".join(each.text for each in pieces)

    def chat(self, messages):
        about = {"user": self.user, "conversation": "c"}
        return [_shown(self.api.run(self.crew, message=each, **about)) for each in messages][-1]

    def continue_from(self, earlier):
        return self.run(conversation="c", history=[{"role": r, "text": t} for r, t in earlier])

    def approve(self):
        return _shown(self.api.resume(self.last.id, "approve", self.last.waiting.id))

    def send_event(self, name):
        self.api.send_event(name, self.user)
        return _shown(self.api.resume(self.last.id))

    def batch(self, size):
        with ThreadPoolExecutor(32) as threads:
            shown = list(threads.map(lambda _: self.run(), range(size)))
        return f"{sum(each.startswith('completed') for each in shown)} completed"

    def search(self, size):
        return f"{len(self.api.runs(q='please', user=self.user, limit=size).runs)} found"

    def usage(self):
        return str(self.api.usage("crew"))

    def trace(self):
        return str(self.api.trace(self.last.id)[-12:])

    def remember(self, facts):
        async def store(backend):
            await asyncio.gather(*(backend.remember(self.user, *each) for each in facts.items()))

        with ThreadPoolExecutor(1) as thread:  # Playwright has a loop running in this one.
            thread.submit(with_store, self.folder, store).result()


class Http(Python):
    def approve(self):
        self.api.resume(self.last.id, "approve", self.last.waiting.id)
        return _shown(self.api.wait(self.last.id))

    def send_event(self, name):
        self.api.send_event(name, self.user)
        return _shown(self.api.wait(self.last.id))

    def erase(self):
        return f"with {self.api.erase(self.user).runs} runs"


class Remote(Driver):
    """The command line with `--server`. It prints for a person, as it does by default."""

    def where(self, runs_tools=False):
        return ["--server", self.service.url]

    def _command(self, *arguments, **options):
        self.commands += 1
        key = {"CALLSHEET_API_KEY": self.service.key} if self.service else {}
        done = callsheet(*arguments, env=key, **options)
        return done.err + done.out

    def _start(self, verb, *arguments, **options):
        about = "--user", self.user, *self.where(True)
        return self._command(verb, self.folder, *arguments, *about, **options)

    def _ask(self, *arguments, runs_tools=False):
        return self._command(*arguments, "-p", self.folder, *self.where(runs_tools))

    def run(self, given=None):
        arguments = [] if given else ["-m", ASKED]
        for name, value in (given or {}).items():
            for at, each in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(each, bytes):
                    (path := self.folder / f"{at}.jpg").write_bytes(each)
                arguments += ["-i", f"{name}={path if isinstance(each, bytes) else each}"]
        return self._start("run", self.crew, *arguments)

    def route(self):
        return self._start("run", "-m", ASKED)

    def stream(self):
        return self.chat([ASKED])

    def chat(self, messages):
        return self._start("chat", self.crew, stdin="\n".join(messages))

    def approve(self):
        wait = "--waiting-id", self.last.waiting.id
        return self._ask("resume", self.last.id, "approve", *wait, runs_tools=True)

    def send_event(self, name):
        self._ask("event", name, self.user)
        return self._ask("resume", self.last.id, runs_tools=True)

    def batch(self, size):
        (rows := self.folder / f"{self.user}.csv").write_text("message\n" + f"{ASKED}\n" * size)
        return self._start("run", self.crew, "--batch", rows)

    def search(self, size):
        shown = self._ask("runs", "--search", "please", "--user", self.user, "--limit", size)
        return f"{shown.count(self.user)} found"

    def usage(self):
        return self._ask("usage", "--by", "crew")

    def trace(self):
        return self._ask("trace", self.last.id)

    def erase(self):
        return self._ask("memory", "erase", self.user, "--yes")


class CommandLine(Remote):
    def where(self, runs_tools=False):
        return ["--inline"] * runs_tools

    def evaluate(self, size):
        case = {"input": {"message": ASKED}, "expect": {"contains": ["done"]}}
        cases = {"cases": [case | {"name": f"case {n}"} for n in range(size)]}
        (file := self.folder / "cases.json").write_text(json.dumps(cases))
        return self._ask("eval", file, "-k", 1, runs_tools=True)

    def verify(self):
        return self._ask("verify", self.last.id)

    def replay(self):
        return self._ask("replay", "--run", self.last.id)


class Completions(Driver):
    """As a front end does it: the whole history in each request, and no conversation id."""

    http = httpx.Client(timeout=300, trust_env=False)

    def _post(self, route, **body):
        url, key = f"{self.service.url}/v1/{route}", {"Authorization": f"Bearer {self.service.key}"}
        return self.http.post(url, headers=key, json={"model": self.crew, "user": self.user} | body)

    def _send(self, messages, **options):
        said = [{"role": role, "content": text} for role, text in messages]
        return self._post("chat/completions", messages=said, **options)

    def run(self, given=None):
        if given:
            raise NotOffered("inputs")
        return self.continue_from([])

    def continue_from(self, earlier):
        return self._send([*earlier, ("user", ASKED)]).text

    def _stream(self):
        lines = self._send([("user", ASKED)], stream=True).text.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]

    def stream(self):
        return "".join(each["choices"][0]["delta"].get("content", "") for each in self._stream())

    def chat(self, messages):
        said = []
        for each in messages:
            reply = self._send(said := [*said, ("user", each)]).json()
            said.append(("assistant", reply["choices"][0]["message"]["content"]))
        return said[-1][1]


class Responses(Completions):
    def _send(self, messages, **options):
        said = [{"role": role, "content": text} for role, text in messages]
        return self._post("responses", input=said, **options)

    def stream(self):
        return "".join(each.get("delta", "") for each in self._stream())

    def chat(self, messages):
        reply = {}
        for each in messages:
            reply = self._send([("user", each)], previous_response_id=reply.get("id")).json()
        return str(reply["output"])
