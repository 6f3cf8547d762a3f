"""The policy alone: its rules one by one, and then against a model of vLLM in virtual time."""

import random
from dataclasses import replace

import pytest

from benchmarks.gpu.model import Scheduled, Simulation
from benchmarks.gpu.workloads import loops, workload
from callsheet.contracts.scheduling import Capacity, Report, Traffic
from callsheet.scheduler.forecast import Forecast
from callsheet.scheduler.places import Owner, Place
from callsheet.scheduler.policy import Policy
from callsheet.scheduler.sharing import own_share

ONE_AT_A_TIME = [Capacity(runs=1)]


def place(tenant="a", priority=1, began=0, chat=None, role=None):
    return Place(Owner(tenant, priority, began, chat), role or Forecast(0))


def order_of(policy, places):
    """Each ends as soon as it is admitted."""
    policy.ask(first := place(), 1, 0)
    assert not any(policy.ask(each, 1, 0) for each in places)
    order = [first]
    for each in order:
        policy.leave(each)
        order += policy.admit(0)
    return [places.index(each) for each in order[1:]]


def test_tenants_take_turns_and_each_goes_by_priority_and_age():
    places = [place(began=2), place(began=1), place(priority=0, began=3), place("b"), place("b")]
    assert order_of(Policy(ONE_AT_A_TIME), places) == [2, 3, 1, 4, 0]


def test_low_priority_is_not_starved():
    places = [place(priority=2), *(place(priority=0, began=1) for _ in range(30))]
    assert order_of(Policy(ONE_AT_A_TIME), places).index(0) == 9


def test_a_large_run_is_not_overtaken_and_one_larger_than_the_cache_goes_alone():
    policy, (small, huge, later) = (
        Policy([Capacity(tokens=1000)]),
        [place(began=n) for n in (0, 1, 2)],
    )
    asked = [policy.ask(each, size, 0) for each, size in ((small, 100), (huge, 5000), (later, 100))]
    assert (asked, policy.admit(0)) == ([True, False, False], [])
    policy.leave(small)
    assert policy.admit(0) == [huge]
    policy.leave(huge)
    assert policy.admit(0) == [later]


def test_a_place_is_kept_across_a_short_tool_and_not_a_long_one():
    policy, mine, theirs = Policy([Capacity(tokens=100_000)]), place(), place(began=1)
    policy.ask(mine, 60_000, 0)
    policy.ask(theirs, 60_000, 0)
    policy.answered(mine, 2, 60_000, 100, 0, last=False)
    assert (policy.admit(3), policy.ask(mine, 100, 3)) == ([], True)
    policy.answered(mine, 5, 60_100, 100, 60_000, last=False)
    assert (policy.admit(6), policy.admit(20), policy.ask(mine, 100, 21)) == ([], [theirs], False)


def test_a_chat_goes_past_a_full_queue_and_cannot_starve_it():
    policy = Policy([Capacity(tokens=100_000)])
    batch = [each for each in [place() for _ in range(40)] if policy.ask(each, 5000, 0)]
    chats = [each for each in [place(chat="c") for _ in range(40)] if policy.ask(each, 5000, 0)]
    assert (len(batch), len(chats)) == (17, 13)
    for each in batch:
        policy.leave(each)
    assert [each.owner.chat for each in policy.admit(1)].count(None) == 4


def test_runs_stay_with_their_prefix_and_move_when_replicas_come_and_go():
    a, b = (Capacity(name=name, tokens=100_000) for name in "ab")
    policy, role = Policy([a]), Forecast(0)
    places = [place(role=role) for _ in range(30)]

    def next_calls():
        for each in places:
            if each.phase == "calling":
                policy.answered(each, 1, 1000, 10, 0, last=False)
            assert policy.ask(each, 1000 * (not each.calls), 1)
        return "".join(each.replica.stated.name for each in places)

    assert next_calls() == "a" * 30
    policy.set_replicas([a, b])
    assert (spread := next_calls()).count("b") == 10
    assert next_calls() == spread
    policy.set_replicas([b])
    assert next_calls() == "b" * 30


def test_a_run_prefers_a_replica_that_has_its_roles_prefix():
    policy = Policy([Capacity(name=name, tokens=100_000) for name in "ab"])
    clerk, writer = Forecast(5000), Forecast(5000)
    places = [place(role=role) for role in (clerk, writer, writer, clerk, clerk, writer)]
    assert all(policy.ask(each, 500, 0) for each in places)
    assert "".join(each.replica.stated.name for each in places) == "abbaab"


def test_every_runner_sends_a_conversation_to_the_same_replica():
    def where(chat):
        Policy([Capacity(name=name) for name in "abcd"]).ask(turn := place(chat=chat), 100, 0)
        return turn.replica.stated.name

    found = [where(f"chat {number}") for number in range(40)]
    assert (found, len(set(found))) == ([where(f"chat {number}") for number in range(40)], 4)


def test_a_limit_that_a_refusal_taught_is_soon_outgrown():
    policy, places = Policy([Capacity()]), [place() for _ in range(600)]
    assert all(policy.ask(each, 1, 0) for each in places)
    for each in places[4:]:
        policy.unanswered(each, 0, refused=0)
    assert not any(policy.ask(each, 1, 0) for each in places[4:])
    under_way, counts = places[:4], []
    for _ in range(200):
        policy.answered(done := under_way.pop(0), 1, 1, 1, 0, last=True)
        policy.leave(done)
        under_way += policy.admit(1)
        counts.append(len(under_way))
    assert (set(counts[:12]), counts[-1] > 100) == ({4}, True)


def test_shares_are_equal_by_tenant_however_many_runners_a_tenant_has():
    others = [Report(demand={"big": 50}, traffic=Traffic(queued=1))] * 3
    assert own_share(4, {"small": 10}, others) == 2
    assert own_share(4, {"big": 50}, [*others[1:], Report(demand={"small": 1})]) == 1


def test_queued_tokens_count_towards_the_replicas_wanted():
    policy = Policy([Capacity(tokens=100_000)])
    for _ in range(100):
        policy.ask(place(), 4350, 0)
    report = policy.report(0, Traffic())
    assert (round(report.wanted, 1), report.traffic.admitted + report.traffic.queued) == (5, 100)


def seconds(simulation):
    return simulation.play()["seconds"]


@pytest.mark.parametrize(("runners", "times"), [(1, 2), (4, 1.9)])
def test_runs_that_do_not_fit_go_twice_as_fast(runners, times):
    work = workload("loops", 7)
    bare, ours = Simulation(work).play(), Scheduled(work, runners).play()
    assert bare["seconds"] > times * ours["seconds"]
    assert (ours["median"] < bare["median"] / 2, ours["cached"] > 0.8) == (True, True)


@pytest.mark.parametrize("name", ["chats", "limitless"])
@pytest.mark.parametrize("tells", [("capacity", "cached"), ("cached",), ()])
def test_nothing_queues_where_there_is_room(name, tells):
    work = workload(name, 7)
    ours = Scheduled(
        replace(work, tells=tells) if name == "chats" else replace(work, tells=tells[1:])
    )
    ours.play()
    assert ours.counts["queued"] == 0


def test_slow_tools_do_not_leave_the_gpu_idle():
    work = workload("slow-tools", 7)
    assert seconds(Simulation(work)) > 0.95 * seconds(Scheduled(work))


@pytest.mark.parametrize("tells", [("cached",), ()])
def test_a_cache_that_is_not_stated_is_learnt(tells):
    work = replace(loops(random.Random(7), 300), tells=tells)
    assert seconds(Simulation(work)) > 1.6 * seconds(Scheduled(work))


def test_chats_beside_a_batch_stay_quick():
    alone, beside = (Scheduled(workload(x, 7)).play() for x in ("chat-alone", "chat-beside-batch"))
    assert beside["chat_p95"] < 2 * alone["chat_p95"]
