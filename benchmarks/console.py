"""How long the console takes to show a view, with 100,000 stored runs and a run of 2,000 events.

The runs are submitted through the real store. All but a few are then ended without being run.
"""

import asyncio
import contextlib
import statistics
import time

from callsheet import Crew, Project, Role, Task, tool
from callsheet.actors.mailbox import Pool
from callsheet.contracts.runs import Submission
from callsheet.service.local import LocalBackend
from callsheet.testing import ScriptedModel, call
from tests.browser import chromium, sign_in
from tests.desk import MODELS
from tests.served import Service

RUNS = 100_000


@tool(effect="read")
def look(page: int) -> dict:
    """Look."""
    return {"page": page, "text": "Some words. " * 20}


async def fill(store, compiled):
    async def one(number):
        wanted = Submission(crew="bulk", user=f"user{number % 5000}")
        await LocalBackend(store, compiled, runners=Pool([])).start(wanted)

    for start in range(0, RUNS, 500):
        await asyncio.gather(*map(one, range(start, start + 500)))
        leased = await store.connection.command("ZRANGE", f"{store.keys.queue()}leases", 0, -1)
        ends = (
            store.connection.script("release", store.keys.shard(), each, 1, "failed")
            for each in leased
        )
        await asyncio.gather(*ends)


def main():
    task = Task(agent=Role("Reader", tools=[look]), description="Read.")
    budget = {"steps": 1000, "tokens": 10**7}
    project = Project(
        models=MODELS, crews={"long": Crew([task], budget=budget), "bulk": Crew([task])}
    )
    model = ScriptedModel(*(call("look", page=n) for n in range(665)), "Done.")
    with contextlib.closing(Service(project.compiled, model)) as service, chromium() as browser:
        long = service.client().run("long")
        events = len(service.client().trace(long.id))
        service.call(fill(service.store, project.compiled))
        page = sign_in(browser.new_page(), service.url, service.admin)
        views = {
            "the latest runs": ("runs", "tbody tr"),
            "the oldest run, by its crew": ("runs?crew=long", "tbody tr"),
            "the oldest run, by its status": ("runs?status=completed", "tbody tr"),
            "a user's runs": ("runs?q=user7", "tbody tr"),
            "the inbox": ("inbox", ".empty"),
            f"a run of {events:,} events": (f"runs/{long.id}", "[data-type=run_ended]"),
        }
        for name, (view, shown) in views.items():
            times = []
            for _ in range(5):
                page.goto(f"{service.url}/#/start")
                page.wait_for_selector("form.card")
                began = time.perf_counter()
                page.goto(f"{service.url}/#/{view}")
                page.wait_for_function(f"() => document.querySelector({shown!r})")
                times.append(time.perf_counter() - began)
            print(f"{name}: {1000 * statistics.median(times):.0f} ms")


if __name__ == "__main__":
    main()
