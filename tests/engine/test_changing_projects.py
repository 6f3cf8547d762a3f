"""`once_per` keys in other spellings, and tools that change under stored keys and waiting runs."""

import asyncio

import pytest

from callsheet import ToolContext, tool
from callsheet.actors.driver import Driver
from callsheet.base.errors import Conflict
from callsheet.base.values import digest
from callsheet.contracts.runs import Decision, Submission
from callsheet.engine.report import report
from callsheet.service.local import LocalBackend
from callsheet.service.prepare import prepare
from callsheet.store.tools.business_keys import Holder
from callsheet.testing import call
from callsheet.testing.runtime import in_process_pools
from tests.bank import codes, recorder
from tests.desk import cast, one_task

UUID = "3f2b8c1e-9d4a-4b6f-8a7c-0e1d2c3b4a59"
SORRY = "I could not do all of it."


async def drive(store, project, *lines, run_id=None):
    async with in_process_pools(store, project.compiled, cast(worker=[*lines, SORRY])) as pools:
        run_id = run_id or await LocalBackend(store, project.compiled).start(Submission())
        return report(await Driver(store, pools, await store.queue.take(run_id)).drive())


async def decide(store, run, decision, text=None):
    given = Decision(waiting_id=run.waiting.id, decision=decision, text=text)
    await LocalBackend(store, person="ann").decide(run.id, given)


async def store_as_format_1(store, value):
    key, holder = digest("default", "refund", {"order": value}), Holder("0" * 21, 1)
    await store.business_keys.reserve(key, holder)
    await store.business_keys.settle(key, holder, done=True)


@pytest.mark.parametrize("earlier_release", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("ORD-1", " ORD-1 ", "already_done"),
        (UUID, UUID.upper(), "already_done"),
        (UUID.upper().replace("-", ""), f"{{{UUID}}}", "already_done"),
        (7, "7", "already_done"),
        ("7", 7.0, "already_done"),
        ("ord 1 ", "ord 1 ", "already_done"),
        ("ORD-1", "ord-1", "approval"),
        ("ord-1", "Ord-1", "approval"),
        ("007", "7", "paid"),
    ],
)
async def test_a_key_has_one_spelling(store, earlier_release, first, second, result):
    refund, made = recorder("refund", "order", once_per=["order"])
    project = one_task(refund)
    if earlier_release:
        await store_as_format_1(store, first)
    else:
        await drive(store, project, call("refund", order=first))
    made.clear()
    run = await drive(store, project, call("refund", order=second))
    assert (run.waiting.kind if run.waiting else "paid" if made else codes(run)[0]) == result


@pytest.mark.parametrize(("decision", "count"), [("approve", 2), ("reject", 1)])
async def test_a_person_says_whether_another_letter_case_is_another_key(store, decision, count):
    refund, made = recorder("refund", "order", once_per=["order"])
    project, other = one_task(refund), call("refund", order="aB")
    await drive(store, project, call("refund", order="Ab"))
    await decide(store, run := await drive(store, project, other), decision)
    await drive(store, project, other, run_id=run.id)
    again = await drive(store, project, other)
    assert (len(made), bool(again.waiting)) == (count, decision == "reject")


@pytest.mark.parametrize("earlier_release", [False, True])
@pytest.mark.parametrize(
    ("name", "argument", "declared"),
    [
        ("pay_back", "order", {"renamed_from": ["refund"]}),
        ("refund", "order_id", {"aliases": {"order": "order_id"}}),
        ("pay_back", "order_id", {"renamed_from": ["refund"], "aliases": {"order": "order_id"}}),
    ],
)
async def test_a_rename_is_refused_until_it_is_declared(
    store, earlier_release, name, argument, declared
):
    old = one_task(recorder("refund", "order", once_per=["order"])[0])
    if earlier_release:
        await store.catalog.publish(old.compiled.crew(None))
        await store_as_format_1(store, "ORD-1")
    else:
        await drive(store, old, call("refund", order="ORD-1"))
    silent = one_task(recorder(name, argument, once_per=[argument])[0]).compiled
    with pytest.raises(Conflict, match=next(iter(declared))):
        await prepare(store, silent)
    new, made = recorder(name, argument, once_per=[argument], **declared)
    run = await drive(store, one_task(new), call(name, **{argument: "ORD-1"}))
    assert (made, codes(run)) == ([], ["already_done"])
    with pytest.raises(Conflict):
        await prepare(store, silent)


async def test_a_tool_without_keys_can_be_renamed_and_one_that_is_removed_keeps_its_keys(store):
    def project(name, **options):
        return one_task(recorder(name, "order", once_per=["order"], **options)[0])

    await prepare(store, project("draft").compiled)
    await drive(store, project("refund"), call("refund", order="ORD-1"))
    await prepare(store, project("cancel", renamed_from=[]).compiled)
    assert codes(await drive(store, project("refund"), call("refund", order="ORD-1"))) == [
        "already_done"
    ]


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize(
    ("then", "now", "result"),
    [
        ({}, {"approval_when": "args.amount > 500"}, "approval"),
        ({}, {"requires": ["args.amount < 500"]}, "precondition_failed"),
        ({"requires": ["args.amount < 500"]}, {}, "precondition_failed"),
        ({}, {"requires": ["args.amount < 1000"]}, "paid"),
    ],
)
async def test_a_call_must_pass_its_runs_rules_and_the_current_ones(
    store, effect, then, now, result
):
    (old, _), (new, made) = (
        recorder("credit", "amount", effect=effect, **each) for each in (then, now)
    )
    old, new = (one_task(each, crew={"ask_user": True}) for each in (old, new))
    lines = call("ask_user", question="Sure?"), call("credit", amount=900)
    await decide(store, run := await drive(store, old, *lines), "answer", "Yes")
    run = await drive(store, new, *lines, run_id=run.id)
    assert (run.waiting.kind if run.waiting else "paid" if made else codes(run)[0]) == result
    if run.waiting:
        await decide(store, run, "approve")
        assert (made, (await drive(store, new, *lines, run_id=run.id)).status) == (
            [(900,)],
            "completed",
        )


async def test_an_idempotency_key_stays_when_a_sibling_returns_and_the_runner_dies(store):
    keys = {"1": [], "2": []}

    @tool(effect="idempotent")
    async def tag(name: str, ctx: ToolContext) -> str:
        """Tag something."""
        keys[name].append(ctx.idempotency_key)
        await asyncio.sleep(30 if name == "2" and len(keys[name]) == 1 else 0.02)
        return "ok"

    compiled = one_task(tag, description="{item}", for_each="['1', '2']").compiled
    model = cast(worker=[lambda r: call("tag", name=r["messages"][1]["content"]), "Ok."])
    async with in_process_pools(store, compiled, model) as pools:
        run_id = await LocalBackend(store, compiled).start(Submission())
        first = asyncio.create_task(
            Driver(store, pools, lease := await store.queue.take(run_id)).drive()
        )
        async for entry in LocalBackend(store).events(run_id):
            if entry.event.type == "tool_returned":
                break
        first.cancel()
        await store.queue.release(lease)
        await Driver(store, pools, await store.queue.take(run_id)).drive()
    assert (len(keys["2"]), len(set(keys["2"]))) == (2, 1)
