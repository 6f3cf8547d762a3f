"""A store that 5374039 wrote, in format 1, opens whole and its unfinished runs go on."""

import asyncio
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from callsheet import Project
from callsheet.actors.auditor import Auditor
from callsheet.actors.runner import Runner
from callsheet.contracts.runs import ACTIVE, Decision, RunFilter, Submission
from callsheet.contracts.usage import UsageFilter
from callsheet.service.local import LocalBackend
from callsheet.store.store import Store
from callsheet.store.tools import intents
from callsheet.testing import ScriptedModel
from callsheet.testing.runtime import in_process_pools, scratch_address
from tests.journals.dump import restore
from tests.journals.shop import CHAIN_KEY, MODELS, Shop

FOLDER = Path(__file__).parents[1] / "journals" / "store-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
RUNS = EXPECTED["runs"]
EVENTS = """
    answer_accepted answer_held answer_proposed answer_rejected answer_replaced call_allowed
    call_approved call_delegated call_held call_rechecked call_refused call_released call_repeated
    calls_proposed context_cut conversation_recalled decided facts_recalled guardrail_passed
    hook_called input_replaced judge_asked key_busy key_reserved key_settled model_failed
    model_loaded model_loading model_switched model_warned plan_adopted plan_requested
    reads_repeated reconcile_unsure reply_unreadable route_asked route_unclear routed run_accepted
    run_claimed run_ended run_held run_resumed run_waiting screened stop_requested summary_asked
    task_briefed task_mapped task_skipped task_started tool_failed tool_returned write_in_doubt
    write_intended write_unknown
"""
# For each unfinished run: what a person decides, in turn, its order and what is still to be paid.
APPROVE = {"decision": "approve"}
RETRY = {"decision": "retry"}
UNFINISHED = {
    "queued": ([], 4000, 42.5),
    "queued_behind": ([], 4001, 42.5),
    "lost_before_write": ([], 3000, 42.5),
    "lost_during_write": ([{"decision": "happened", "result": {"refund_id": "R-3001"}}], 3001, 0),
    "lost_after_write": ([], 3002, 0),
    "approval": ([APPROVE], 9001, 900),
    "approved": ([], 9002, 900),
    "resumed": ([APPROVE], 9004, 900),
    "failed": ([RETRY], 1002, 0),
    "held_call": ([RETRY], 2000, 42.5),
    "held_run": ([RETRY], 2001, 42.5),
    "question": ([{"decision": "answer", "text": "ORD-2002"}], 2002, 42.5),
    "routing_question": ([{"decision": "answer", "text": "ORD-2003"}], 2003, 42.5),
    "review": ([APPROVE], 2004, 0),
    "in_doubt_paid": ([{"decision": "happened", "result": {"refund_id": "R-2005"}}], 2005, 0),
    "in_doubt_unpaid": ([{"decision": "not_happened"}], 2006, 42.5),
}


@pytest.fixture
async def store(tmp_path):
    archive = shutil.copytree(FOLDER / "archive", tmp_path / "archive")
    address = replace(scratch_address(), chain_key=CHAIN_KEY, archive=str(archive))
    async with Store(address) as store:
        await restore(store, FOLDER / "redis.json")
        yield store


@pytest.fixture
async def service(store, monkeypatch):
    """Today's runners, at work on the stored queue."""
    monkeypatch.setattr(intents, "ABSENCE_SECONDS", 0.1)
    backend, shop = LocalBackend(store, person="operator"), Shop()
    backend.refunds, backend.model = shop.refunds, ScriptedModel(shop.clerk, repeat_last=True)
    compiled = Project(models=MODELS, crews=shop.crews()).compiled

    async def run(crew, key=None, **wanted):
        run_id = await LocalBackend(store, compiled).start(Submission(crew=crew, **wanted), key)
        return await backend.get(run_id, wait=30)

    backend.run = run
    async with in_process_pools(store, compiled, backend.model) as pools:
        runner = Runner(store, pools)
        runner.work_the_queue(100)
        yield backend
        await runner.close()


def as_far_as(old, new):
    """`new`, without the fields that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


async def test_stored_runs_are_found_and_counted(store):
    backend = LocalBackend(store)
    for name, (_, order, _) in UNFINISHED.items():
        found = (await backend.page(RunFilter(q=str(order)))).runs
        assert "question" in name or RUNS[name]["id"] in [each.id for each in found], name
    total = (await backend.totals(UsageFilter())).total
    tokens = sum(each["usage"]["prompt_tokens"] for each in RUNS.values())
    assert (total.runs, total.prompt_tokens) == (len(RUNS), tokens)


async def test_a_run_that_format_1_ends_after_the_index_is_built_is_found(address):
    async with Store(replace(address, chain_key=CHAIN_KEY)) as store:
        backend, run_id = LocalBackend(store), RUNS["failed"]["id"]
        assert (await backend.page(RunFilter())).runs == []
        await restore(store, FOLDER / "redis.json")
        ended = f"{store.keys.shard()}ended"
        await store.connection.command("ZADD", ended, int(time.time() * 1000), run_id)
        await asyncio.sleep(0.005)
        assert [each.id for each in (await backend.page(RunFilter(q="1002"))).runs] == [run_id]


async def test_every_kind_of_event_verifies_and_each_run_reports_what_it_did(store):
    assert await Auditor(store).verify() == (len(RUNS), {})
    kinds = set()
    for old in RUNS.values():
        run = await LocalBackend(store).get(old["id"])
        if (asked := old["waiting"]) and asked["kind"] == "in_doubt":  # Format 1 left these out.
            doubted = {"tool": asked["tool"], "args": asked["args"], "result": None}
            old = old | {"unknown_effects": [doubted]}
        if run.reason and run.reason.code == "key_busy":  # Nor did it say why a run stood still.
            run = run.model_copy(update={"reason": None})
        assert as_far_as(old, run.model_dump(mode="json")) == old
        kinds |= {entry.event.type for entry in await LocalBackend(store).trace(run.id)}
    assert kinds == set(EVENTS.split())
    listed = {each.id for each in (await LocalBackend(store).page(RunFilter(limit=100))).runs}
    assert listed == {old["id"] for old in RUNS.values()}


async def test_unfinished_runs_go_on_to_their_end_and_pay_once(store, service):
    for name, (decisions, order, _) in UNFINISHED.items():
        run = await service.get(RUNS[name]["id"], wait=30)
        for decision in decisions:
            waiting_id = run.waiting and run.waiting.id
            await service.decide(run.id, Decision(waiting_id=waiting_id, **decision))
            run = await service.get(run.id, wait=30)
        assert (name, run.status, len(run.effects)) == (name, "completed", 1)
        assert run.output["refund_id"] == f"R-{order}"
    due = [(f"ORD-{order}", amount) for _, order, amount in UNFINISHED.values() if amount]
    assert sorted(service.refunds) == sorted(due)
    second = await service.get(RUNS["lost_awaiting_key"]["id"], wait=30)
    assert (second.tasks[0].outcome, second.effects) == ("already_refunded", [])
    assert (await service.get(RUNS["queued_turn"]["id"])).output == "Noted."
    left = {name for name, old in RUNS.items() if old["status"] in (*ACTIVE, "waiting")}
    assert left - set(UNFINISHED) == {"lost_awaiting_key", "queued_turn"}
    assert await Auditor(store).verify() == (len(RUNS), {})


@pytest.mark.parametrize("order", ["ORD-1000", "ORD-1001", "ORD-1002"])
async def test_once_per_keys_still_count_even_if_their_run_is_archived(service, order):
    run = await service.run("refunds", input={"order_id": order})
    assert (run.tasks[0].outcome, run.effects) == ("already_refunded", [])


async def test_an_idempotency_key_still_names_its_run(service):
    run = await service.run("refunds", "request-1", input={"order_id": "ORD-9000"}, user="ann")
    assert run.id == RUNS["paid"]["id"]


@pytest.fixture
def a_minute_later(monkeypatch):
    behind, real = time.time() - EXPECTED["written"] - 60, time.time
    monkeypatch.setattr(time, "time", lambda: real() - behind)


async def test_facts_and_conversations_reach_the_model(a_minute_later, service):
    facts = await service.facts("ann")
    assert [(each.key, each.value, each.source) for each in facts] == [
        ("city", "Lyon", "user"),
        ("tier", "gold", "api"),
    ]
    await service.run("chat", message="Where do I live?", user="ann", conversation="c1")
    (sent,) = [str(each) for each in service.model.requests if "Where do I live?" in str(each)]
    assert all(each in sent for each in ("I live in Lyon", "And now?", "gold"))


async def test_api_keys_keep_their_rights(store):
    for old in EXPECTED["keys"]:
        key = await store.api_keys.find(old["secret"])
        assert as_far_as(old, key.model_dump(mode="json") | {"secret": old["secret"]}) == old


async def test_ended_runs_can_be_archived_and_a_user_in_the_archive_erased(store):
    backend = LocalBackend(store, person="operator")
    assert (await backend.erase("ann")).runs == 5
    await Auditor(store).archive(store.archive, time.time())
    assert await Auditor(store).verify() == (len(RUNS) - 5, {})
    assert RUNS["failed"]["id"] in await asyncio.to_thread(store.archive.run_ids)
