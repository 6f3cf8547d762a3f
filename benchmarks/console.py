"""How long the console takes to show each view, with a million stored runs and a long backlog.

The index is filled as in `benchmarks.history`. The backlog and the long run are real runs. A time
is from the change of address until a frame has been drawn with the view's data in it. A first load
is timed from the start of navigation, in a browser with an empty cache.
"""

import argparse
import asyncio
import contextlib
import shutil
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.history import attach, filled
from callsheet.contracts.runs import Submission
from callsheet.service import indexer
from callsheet.service.local import LocalBackend
from callsheet.store.local import SQLITE
from callsheet.testing.runtime import scratch_address
from tests.browser import chromium, sign_in
from tests.serve.console.shop import Shop
from tests.served import Service

VIEW_MS, LONG_RUN_MS, LOAD_MS = 300, 500, 1000
NETWORKS = {
    "on loopback": {"latency": 0, "downloadThroughput": -1},
    "at 10 Mbit/s with 50 ms round trips": {"latency": 50, "downloadThroughput": 1_250_000},
}
_TIME_LOAD = """window.loaded = new Promise(function look(done) {
  const shown = document.querySelector(".waits a");
  requestAnimationFrame(() => shown ? setTimeout(() => done(performance.now())) : look(done));
})"""
_TIME = """async ([view, shown]) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const latest = performance.now() + 30000;
  const until = async (found) => {
    while (!document.querySelector(found)) {
      if (performance.now() > latest) throw new Error(`${view} never showed ${found}`);
      await frame();
    }
  };
  location.hash = "/start";
  await until("form.card");
  await frame();
  const began = performance.now();
  location.hash = `/${view}`;
  await until(shown);
  await frame();
  return performance.now() - began;
}"""


async def fill_inbox(store, compiled, size):
    backend = LocalBackend(store, compiled)

    async def one(number):
        given = {"order_id": "ORD-1002", "complaint": "It arrived broken"}
        wanted = Submission(crew="refunds", input=given, user=f"user{number}", conversation="c")
        return await backend.wait(await backend.start(wanted))

    for start in range(0, size, 200):
        runs = await asyncio.gather(*map(one, range(start, min(size, start + 200))))
    await indexer.catch_up(store)
    return runs[-1]


def views(waiting, long, events, options):
    """By name: the address, what shows that it is usable, and the time that it may take."""
    row, card = "tbody tr", ".decide button"
    usual = {
        "the latest runs": ("runs", row),
        "a search for an order": (f"runs?q=ORD-{1000 + options.runs // 2}", row),
        "a search for common words": ("runs?q=kettle+broken", row),
        "a search for part of a name": ("runs?q=ische", row),
        "a day's failed runs": ("runs?status=failed&from=2026-03-02&to=2026-03-02", row),
        f"an inbox of {options.backlog:,}": ("inbox", ".waits a"),
        "its last page": (f"inbox?offset={options.backlog}", ".waits a"),
        "an approval": (f"inbox?run={waiting.id}&wait={waiting.waiting.id}", card),
        "a run": (f"runs/{waiting.id}", f"main:has({card}) .summary .card"),
        "a user": ("users/user7", f"main:has({row}) .bubble"),
        "usage by day": ("usage?days=3650", row),
        "usage by tenant": ("usage?days=3650&by=tenant", row),
        "a crew": ("crews/returns", ".node"),
        "the chat": ("chat?tenant=default", ".composer"),
        "health": ("health", ".chart"),
    }
    of_long = {
        f"a run of {events:,} events": (f"runs/{long.id}", ".summary .card"),
        "its steps": (f"runs/{long.id}?tab=steps", "[role=treeitem]"),
    }
    return {name: (*each, VIEW_MS) for name, each in usual.items()} | {
        name: (*each, LONG_RUN_MS) for name, each in of_long.items()
    }


def time_loads(browser, service, network):
    """Of the inbox: with an empty cache, and then in a new tab."""
    with browser.new_context() as context:
        context.add_init_script(f"sessionStorage['callsheet.key'] = '{service.admin}'")
        context.add_init_script(_TIME_LOAD)
        for _ in range(2):
            page = context.new_page()
            devtools = context.new_cdp_session(page)
            devtools.send("Network.enable")
            conditions = network | {"offline": False, "uploadThroughput": -1}
            devtools.send("Network.emulateNetworkConditions", conditions)
            page.goto(f"{service.url}/#/inbox", wait_until="commit")
            yield page.wait_for_function("window.loaded").json_value()
            page.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--backlog", type=int, default=1000)
    parser.add_argument("--folder", help="Keep the filled index here, and use it again.")
    options, kept = parser.parse_args(), True
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source = filled(options.folder or folder, options.runs).removeprefix(SQLITE)
        for part in Path(source).parent.glob(f"{Path(source).name}*"):  # With its log.
            shutil.copy(part, folder / f"own-{part.name}")
        address = replace(scratch_address(), index=f"{SQLITE}{folder}/own-{Path(source).name}")
        asyncio.run(attach(address))
        shop = Shop(folder / "project")
        service = Service(shop.compiled, shop.model, address)
        stack.callback(service.close)
        long = service.client().run("long")
        events = len(service.client().trace(long.id))
        waiting = service.call(fill_inbox(service.store, shop.compiled, options.backlog))
        shop.model.requests.clear()
        browser = stack.enter_context(chromium())
        for name, network in NETWORKS.items():
            loads = [list(time_loads(browser, service, network)) for _ in range(5)]
            first, later = map(statistics.median, zip(*loads, strict=True))
            kept &= first < LOAD_MS
            print(f"the first load {name}: {first:.0f} ms ({later:.0f} once cached)", flush=True)
        page = sign_in(browser.new_page(), service.url, service.admin)
        for name, (view, shown, limit) in views(waiting, long, events, options).items():
            times = [page.evaluate(_TIME, [view, shown]) for _ in range(5)]
            kept &= (median := statistics.median(times)) < limit
            print(f"{name}: {median:.0f} ms ({times[0]:.0f} the first time)", flush=True)
    promise = f"views under {VIEW_MS} ms, the long run under {LONG_RUN_MS}, a load under {LOAD_MS}"
    print(f"{'KEPT' if kept else 'BROKEN'} with {options.runs:,} runs: {promise}")
    sys.exit(not kept)


if __name__ == "__main__":
    main()
