import asyncio
from datetime import datetime

import pytest

from callsheet import Task
from callsheet.base import cron
from callsheet.contracts.runs import RunFilter
from callsheet.roles.settings import Service
from callsheet.service import schedules
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.service.schedules import CronJob
from tests.flows import flow


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("line", "start", "times"),
    [
        ("30 2 * * *", "2027-03-27T12:00Z", ["03-28T03:00:00+02:00", "03-29T02:30:00+02:00"]),
        ("30 2 * * *", "2027-10-30T12:00Z", ["10-31T02:30:00+02:00", "11-01T02:30:00+01:00"]),
        ("0 * * * *", "2027-10-30T23:30Z", ["10-31T02:00:00+02:00", "10-31T02:00:00+01:00"]),
    ],
)
def test_each_time_falls_due_once_across_daylight_saving(line, start, times):
    since, found = at(start), []
    for now in range(int(since), int(since) + 3 * 86_400, 600):
        if due := cron.latest(line, "Europe/Berlin", since, now):
            found.append(cron.written(since := due, "Europe/Berlin")[5:])
    assert found[:2] == times


@pytest.fixture
async def nodes(store, monkeypatch):
    """Three nodes that look at the clock at once. It returns the runs' times so far."""
    schedule = {"cron": "0 9 * * *", "timezone": "Asia/Tokyo", "tenant": "t", "input": {"n": 1}}
    task = Task(python=lambda n, when: [n, when], args={"n": "input.n", "when": "scheduled_at"})
    await prepare(store, compiled := flow(task, schedule=schedule).compiled)
    crew, clock = compiled.crews["main"], [at("2027-01-01T12:00Z")]
    monkeypatch.setattr(schedules, "time", type("Clock", (), {"time": lambda: clock[0]}))
    jobs = [CronJob(store, crew, crew.crew.schedule, Service()) for _ in range(3)]

    async def tick(moment):
        clock[0] = at(moment)
        await asyncio.gather(*(job.tick() for job in jobs))
        runs = (await tick.backend.page(RunFilter())).runs
        inputs = [(await store.journal.read(run.id))[0].event.input for run in runs]
        tick.runs = runs
        return [each["scheduled_at"] for each in reversed(inputs)]

    tick.backend = LocalBackend(store, compiled)
    assert await tick("2027-01-01T12:00Z") == []
    return tick


async def test_one_run_for_a_time_none_beside_the_last_and_one_after_an_outage(nodes):
    first = ["2027-01-02T09:00:00+09:00"]
    assert await nodes("2027-01-02T00:00:01Z") == first
    assert await nodes("2027-01-03T00:00:01Z") == first
    await nodes.backend.stop(nodes.runs[0].id)
    assert await nodes("2027-01-03T05:00Z") == first
    assert await nodes("2027-03-01T05:00Z") == [*first, "2027-03-01T09:00:00+09:00"]
    (info,) = await nodes.backend.schedules()
    assert (info.last_run, info.next_at) == (nodes.runs[0].id, at("2027-03-02T00:00Z"))
    assert nodes.runs[0].tenant == "t"


async def test_a_time_that_a_lost_node_had_claimed_still_gets_its_run(nodes, monkeypatch):
    async def lost(*_):
        return False

    with monkeypatch.context() as patched:
        patched.setattr(CronJob, "_submit", lost)
        assert await nodes("2027-01-02T00:00:01Z") == []
    assert len(await nodes("2027-01-02T00:00:02Z")) == 1


def test_a_run_by_hand_sees_when_it_began_and_a_tenant_sees_only_its_schedules(serve):
    task = Task(python=lambda late: late, args={"late": "now >= scheduled_at"})
    service = serve(flow(task, schedule={"cron": "0 9 * * *"}))
    assert service.client().run().output is True
    assert [each.crew for each in service.client().schedules()] == ["main"]
    assert service.client("other", tenant="other").schedules() == []
