"""The scheduler in the real runtime, against servers on loopback."""

import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from callsheet import tool
from callsheet.actors.direct import DirectTransport
from callsheet.actors.start import start_actors
from callsheet.contracts.runs import RunFilter, Submission
from callsheet.contracts.scheduling import Capacity
from callsheet.models.http.capacity import cache_tokens
from callsheet.models.http.client import HttpModel
from callsheet.roles.settings import ModelSpec
from callsheet.serve.wiring import clients_for
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.testing import ScriptedModel, answer, call, fail
from tests.cluster import free_port, metrics
from tests.desk import INPUT, LOOK, MODELS, PAY, REPORT, one_task
from tests.model_server import eventually

CACHE = 'vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="%d"} 1.0\n'


class Server:
    """Each run calls its tool once and then answers. Past `at_once` calls, it answers 429."""

    def __init__(self, tokens=None, at_once=10**6, seconds=0.02, prompt=1000):
        self.tokens, self.at_once, self.seconds, self.prompt = tokens, at_once, seconds, prompt
        self.now = self.most = self.refused = 0
        self.served, self.starts, self.open = [], itertools.repeat(1), asyncio.Event()
        self.open.set()

    async def chat(self, request):
        messages = (await request.json())["messages"]
        if self.now >= self.at_once:
            self.refused += 1
            return web.Response(status=429)
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            await self.open.wait()
            await asyncio.sleep(self.seconds)
        finally:
            self.now -= 1
        name = messages[1]["content"].partition("Job ")[2].split()[0]
        self.served.append(name)
        first = len(messages) == 2
        completion = (call("pay", job=name) if first else answer("ok")).completion()
        details = {"cached_tokens": 0 if first else self.prompt}
        completion["usage"] |= {"prompt_tokens": self.prompt, "prompt_tokens_details": details}
        return web.json_response(completion)

    async def metrics(self, _):
        started = f"process_start_time_seconds {next(self.starts)}\n"
        text = CACHE % ((self.tokens or 0) // 16) + started
        return web.Response(text=text, status=200 if self.tokens else 404)


@pytest.fixture
async def exits():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def listen(exits):
    async def listen(server):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", server.chat)
        app.router.add_get("/metrics", server.metrics)
        await (runner := web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0)).setup()
        exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    return listen


class Service:
    """One runner and its actors, with the project's real model clients."""

    def __init__(self, store, url, **crew):
        self.paid, self.store = [], store

        @tool
        def pay(job: str) -> str:
            """Pay for a job."""
            self.paid.append(job)
            return "paid"

        models = {"default": {"url": url, "name": "m"}}
        self.compiled = one_task(
            pay, models=models, crew=crew, description="Job {job} {text}"
        ).compiled

    async def start(self, exits):
        await prepare(self.store, self.compiled)
        self.transport = await exits.enter_async_context(DirectTransport(self.store))
        await start_actors(self.transport, self.compiled, clients_for(self.compiled.models))
        self.backend = LocalBackend(
            self.store, self.compiled, runners=self.transport.pools["runner"]
        )
        self.policy = self.transport.actors["runner"]._schedulers.by_model["default"].policy
        return self

    async def run(self, job, **options):
        given = {"job": str(job), "text": "word " * 750}
        run_id = await self.backend.start(Submission(input=given, **options))
        return await self.backend.wait(run_id)

    async def run_all(self, jobs):
        runs = await asyncio.gather(*map(self.run, jobs))
        assert {run.status for run in runs} == {"completed"}
        return runs


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def test_sixty_runs_complete_on_a_server_that_takes_four_calls(store, listen, exits):
    service = await Service(store, await listen(server := Server(at_once=4))).start(exits)
    await service.run_all(range(60))
    assert (sorted(map(int, service.paid)), len(server.served)) == (list(range(60)), 120)
    assert server.refused < 100


async def test_runs_are_admitted_by_the_cache_with_their_clock_stopped(store, listen, exits):
    server = Server(tokens=12_000, seconds=0.25)
    service = await Service(store, await listen(server), budget={"seconds": 2}).start(exits)
    runs = await service.run_all(range(60))
    trace = await service.backend.trace(runs[-1].id)
    assert (server.most in range(8, 12), runs[0].usage.cached_tokens) == (True, 1000)
    assert max(each.took for each in trace if each.event.type == "model_admitted") > 2
    assert (service.policy.admitted, service.policy.queued) == (0, 0)


async def test_a_chat_and_high_priority_go_first_and_a_cancel_frees_a_place(store, listen, exits):
    (server := Server(tokens=12_000)).open.clear()
    service = await Service(store, await listen(server)).start(exits)
    batch = [asyncio.create_task(service.run(job)) for job in range(39)]
    await until(lambda: service.policy.admitted + service.policy.queued == 39)
    batch.append(asyncio.create_task(service.run(39)))  # So the newest is surely in the queue.
    await until(lambda: service.policy.admitted + service.policy.queued == 40)
    before = service.policy.admitted
    chat = service.run("chat", user="u", conversation="c")
    others = asyncio.gather(chat, service.run("high", priority="high"))
    await until(lambda: (server.now, service.policy.queued) == (before + 1, 41 - before))
    newest = await service.backend.page(RunFilter(limit=3))
    assert (await service.backend.stop(newest.runs[-1].id)).status == "cancelled"
    await until(lambda: service.policy.queued == 40 - before)
    server.open.set()
    await asyncio.gather(others, *batch)
    assert server.served.index("high") < 2 * before + 4


async def test_a_list_of_servers_keeps_each_run_on_one_and_outlives_one(store, listen, exits):
    servers = [Server(), Server()]
    urls = [f"http://127.0.0.1:{free_port()}/v1", *[await listen(each) for each in servers]]
    service = await Service(store, urls).start(exits)
    await service.run_all(["alone"])
    await service.run_all(range(12))
    first, second = (set(each.served) for each in servers)
    assert (first & second, len(first | second)) == (set(), 13)
    assert min(len(first), len(second)) >= 3


async def test_runners_share_a_server_and_one_that_dies_leaves_its_places(
    store, listen, exits, monkeypatch
):
    monkeypatch.setattr("callsheet.store.model_load.REPORT_SECONDS", 1)
    monkeypatch.setattr("callsheet.actors.scheduler._CALM_TICK_SECONDS", 0.2)
    (server := Server(tokens=24_000)).open.clear()
    url, doomed = await listen(server), contextlib.AsyncExitStack()
    first, second = await Service(store, url).start(doomed), await Service(store, url).start(exits)
    lost = asyncio.gather(*map(first.run, range(30)), return_exceptions=True)
    await until(lambda: first.policy.queued)
    one = asyncio.create_task(second.run("early"))
    await until(lambda: any(each.others.batch for each in second.policy.replicas.values()))
    rest = asyncio.create_task(second.run_all(range(30, 60)))
    await until(lambda: second.policy.queued == 30)
    await doomed.aclose()
    await until(lambda: second.policy.admitted > 15)
    server.open.set()
    await asyncio.gather(lost, one, rest)


async def test_a_load_balancer_is_not_taken_for_one_of_its_servers(listen, exits):
    found = []
    for starts in (itertools.repeat(1), itertools.cycle([1, 2])):
        (server := Server(tokens=1600)).starts = starts
        client = HttpModel(ModelSpec(url=await listen(server), name="m"))
        exits.push_async_callback(client.close)
        found.append(await client.cache_tokens())
    assert found == [1600, None]


def test_the_cache_is_read_from_each_engines_own_count():
    line = (CACHE % 90).replace('engine="0"', 'kv_cache_size_tokens="%b"').encode()
    pages = [line % b"500" * 2, line % b"None" * 2, b"<html>"]
    assert [cache_tokens(each) for each in pages] == [1000, 1440, None]


@pytest.fixture
def impatient(monkeypatch):
    for module in ("places", "scheduler"):
        monkeypatch.setattr(f"callsheet.actors.{module}.WAIT_SECONDS", 0.2)


def test_without_a_model_a_run_that_has_written_waits_for_review(shop, start, impatient):
    lines, busy = iter([LOOK, PAY, REPORT]), [True]
    runtime = start(
        shop.project(),
        lambda _: fail(429) if shop.refunds and busy else next(lines),
        repeat_last=True,
    )
    run = runtime.run(input=INPUT)
    assert (run.status, run.waiting.kind) == ("waiting", "review")
    busy.clear()
    assert runtime.resume(run.id, "retry", run.waiting.id).status == "completed"
    assert len(shop.refunds) == 1


def test_without_a_model_any_other_run_fails_even_from_the_queue(start, impatient):
    runtime = start(one_task(), fail(429), repeat_last=True)
    with ThreadPoolExecutor(20) as pool:
        runs = list(pool.map(lambda _: runtime.run(), range(20)))
    assert {(run.status, run.reason.code) for run in runs} == {("failed", "model_unavailable")}


def test_a_fallback_takes_the_runs_that_queue_for_a_server_that_refuses_all(start, monkeypatch):
    monkeypatch.setattr("callsheet.actors.scheduler.FALLBACK_SECONDS", 0.2)
    models = {name: MODELS["default"] | {"name": name} for name in ("default", "spare")}
    models["default"] |= {"fallback": "spare", "retries": 20}
    scripts = {"default": ScriptedModel(fail(429), repeat_last=True), "spare": ScriptedModel("ok")}
    runtime = start(one_task(models=models), model=scripts)
    with ThreadPoolExecutor(20) as pool:
        runs = list(pool.map(lambda _: runtime.run(), range(20)))
    assert {(run.status, run.output) for run in runs} == {("degraded", "ok")}


def test_health_and_metrics_show_the_queue_and_the_hit_rate(serve):
    opened = threading.Event()

    class Small(ScriptedModel):
        async def replicas(self, wanted):
            return [Capacity(tokens=10**6, runs=10)]

        def at(self, replica):
            return self

        async def complete(self, *request):
            while not opened.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            completion = await super().complete(*request)
            completion["usage"]["prompt_tokens_details"] = {"cached_tokens": 25}
            return completion

    service = serve(one_task(), model=Small("ok"))
    client = service.client()
    runs = [client.submit() for _ in range(14)]
    eventually(lambda: client.health().models[0].queued == 4)
    figures = metrics(service.url, service.admin)
    gauges = [figures[f"model_{x}", "default"] for x in ("admitted", "queued", "cache_tokens")]
    assert gauges == [10, 4, 10**6]
    opened.set()
    assert {client.wait(run.id).usage.cached_tokens for run in runs} == {25}
    health = eventually(lambda: (x := client.health().models[0]).admitted + x.queued == 0 and x)
    figures = metrics(service.url, service.admin)
    assert (health.hit_rate, health.queue_seconds > 0) == (0.25, True)
    assert figures["cached_tokens_total", "default"] == 14 * 25
    assert figures["model_queue_seconds_count", "default"] == 4


@pytest.mark.parametrize(("lines", "status"), [([], "failed"), ([LOOK, PAY], "waiting")])
def test_a_spent_quota_is_not_waited_for(shop, server, lines, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spent = web.json_response({"error": {"code": "insufficient_quota"}}, status=429)
    server.script(*lines, spent)
    with shop.project(models={"default": {"url": server.url, "name": "m"}}) as project:
        assert (project.run(input=INPUT).status, len(server.requests)) == (status, len(lines) + 1)
