"""Verifying and archiving journals."""

import asyncio
import json
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from callsheet import Conflict, NotFound, Unavailable
from callsheet.actors import auditor
from callsheet.actors.auditor import Auditor
from callsheet.base.tasks import cancel_and_wait
from callsheet.contracts.runs import Decision, Run
from callsheet.roles.settings import ArchiveSpec
from callsheet.service.local import LocalBackend
from callsheet.store.archive.archive import Archive
from callsheet.store.redis.connection import Address
from callsheet.store.store import Store
from callsheet.testing import answer
from callsheet.testing.runtime import scratch_address
from tests.desk import INPUT, LOOK, OUTCOMES, PAY, REPORT, last_said, one_task
from tests.model_server import eventually

FIXTURES = Path(__file__).parents[1] / "journals" / "format-1"
FIXTURE_KEY = b"the key of the format 1 fixtures"


@pytest.fixture(params=["folder"])
def address(request, tmp_path):
    return replace(
        scratch_address(),
        archive=str(tmp_path) if request.param == "folder" else f"memory://{tmp_path.name}",
    )


@pytest.fixture
def client(shop, serve, address):
    def settle(request):
        return REPORT if "refund_id" in last_said(request) else answer(outcome="already_refunded")

    return serve(shop.project(outcomes=OUTCOMES), LOOK, PAY, settle, address=address).client()


def swapped(records):
    return [*records[:3], records[4], records[3], *records[5:]]


@pytest.mark.parametrize(
    ("change", "fields", "told"),
    [
        (lambda r: [each.replace(b"42.5", b"4.25") for each in r], {}, "does not match its hash"),
        (lambda r: r[:3] + r[4:], {}, "Event 3"),
        (swapped, {}, "Event 3"),
        (lambda r: r[1:], {}, "Event 0"),
        (lambda r: r[:-1], {}, "cut off"),
        (lambda r: [], {}, "missing"),
        (lambda r: r[:-3], {"status": "running"}, "cut off"),
        (lambda r: r[:-3], {"status": "running", "seal": ""}, "in no queue"),
        (lambda r: r, {"status": "failed"}, "listed as failed"),
        (lambda r: r, {"tenant": "other"}, "another tenant"),
    ],
)
async def test_verify_finds_every_kind_of_change(client, store, change, fields, told):
    run, _ = client.run(input=INPUT), client.run(input=INPUT)
    assert await Auditor(store).verify() == (2, {})
    key, redis = store.keys.run(run.id, "journal"), store.connection
    records = change(await redis.command("LRANGE", key, 0, -1))
    await redis.command("DEL", key)
    for record in records:
        await redis.command("RPUSH", key, record)
    for name, value in fields.items():
        await redis.command("HSET", store.keys.run(run.id, "state"), name, value)
    count, broken = await Auditor(store).verify()
    assert (count, list(broken)) == (2, [run.id])
    assert told in broken[run.id]
    await Auditor(store).archive(store.archive, time.time() + 1)
    assert run.id not in store.archive.run_ids()


@pytest.mark.parametrize("address", ["folder", "url"], indirect=True)
async def test_an_archived_run_leaves_redis_and_stays_readable(shop, client, store):
    run = client.run(input=INPUT | {"complaint": "é" * 5000}, user="ann", idempotency_key="k")
    trace, auditor = client.trace(run.id), Auditor(store)
    await auditor.archive(store.archive, time.time() - 60)
    assert store.archive.run_ids() == []
    await auditor.archive(store.archive, time.time() + 1)
    left = await store.connection.command("KEYS", f"{store.keys.shard()}*")
    assert {key.decode().rpartition("}:")[2].partition(":")[0] for key in left} <= {
        "metrics",
        "turn",
        "q2",
        "archiving",
        "archived",
        "index",
        "left",
        "rate",
    }
    assert (client.get(run.id), list(client.events(run.id)), await auditor.verify()) == (
        run,
        trace,
        (1, {}),
    )
    assert (client.run(input=INPUT).tasks[0].outcome, len(shop.refunds)) == ("already_refunded", 1)
    auditor.expire(store.archive, time.time() - 60)
    assert store.archive.run_ids() == [run.id]
    auditor.expire(store.archive, time.time() + 1)
    with pytest.raises(NotFound):
        client.get(run.id)


@pytest.mark.parametrize("address", ["folder", "url"], indirect=True)
@pytest.mark.parametrize("user", [None, "ann"])
async def test_an_idempotency_key_names_its_run_for_as_long_as_that_is_kept(serve, store, user):
    service = serve(one_task(description="{text}"), "Hi.", address=store.address)
    client, auditor = service.client("caller", rights=["run"]), Auditor(store)
    first = client.run(message="a", user=user, idempotency_key="k")
    await auditor.archive(store.archive, time.time() + 1)
    assert client.run(message="a", user=user, idempotency_key="k") == first
    with pytest.raises(Conflict, match="another request"):
        client.run(message="b", user=user, idempotency_key="k")
    assert client.run(message="a", user="bob", idempotency_key="k").id != first.id
    auditor.expire(store.archive, time.time() + 1)
    assert client.run(message="b", user=user, idempotency_key="k").id != first.id
    assert len(service.model.requests) == 3


async def test_a_node_that_lacks_the_clusters_folder_archives_nothing(client, store, tmp_path):
    run, archive = client.run(input=INPUT), Archive(str(tmp_path), on_cluster=True)
    with pytest.raises(Unavailable, match="does not share"):
        await Auditor(store).archive(archive, time.time() + 1)
    assert ([*tmp_path.iterdir()], client.runs().runs[0].id) == ([], run.id)
    await store.maintenance.hold("archiving", "", 0, force=True)
    archive.mark()
    await Auditor(store).archive(archive, time.time() + 1)
    assert archive.run_ids() == [run.id]


async def test_deleting_old_runs_is_soon_tried_again(client, store, monkeypatch):
    client.run(input=INPUT)
    await Auditor(store).archive(archive := store.archive, time.time() + 1)
    monkeypatch.setattr(auditor, "_EXPIRY_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(auditor, "_EXPIRY_RETRY_SECONDS", 0.05)
    listed = Mock(side_effect=[Unavailable("The bucket is down."), archive.run_ids()])
    monkeypatch.setattr(archive, "run_ids", listed)
    job = asyncio.create_task(Auditor(store).keep_archiving(ArchiveSpec(retention_days=0)))
    await asyncio.to_thread(eventually, lambda: not Archive(store.address.archive).run_ids())
    await cancel_and_wait(job)
    assert listed.call_count == 2


async def test_an_edited_archive_file_is_found(client, store, tmp_path):
    run = client.run(input=INPUT)
    await Auditor(store).archive(store.archive, time.time() + 1)
    (file,) = tmp_path.glob("runs/*/*.json")
    file.write_text(file.read_text().replace("R-1", "R-2"))
    assert list((await Auditor(store).verify())[1]) == [run.id]


async def test_a_run_stays_in_redis_if_the_archive_cannot_take_it(client, store, tmp_path):
    run = client.run(input=INPUT)
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable):
        await Auditor(store).archive(Archive(str(tmp_path / "file")), time.time() + 1)
    assert client.runs().runs[0].id == run.id


async def test_journals_of_format_1_still_verify_and_mean_what_they_meant():
    expected = json.loads((FIXTURES / "expected.json").read_text())
    async with Store(
        Address(scratch_address().url, "fixtures", FIXTURE_KEY, str(FIXTURES))
    ) as store:
        assert await Auditor(store).verify() == (len(expected), {})
        for run_id, fields in expected.items():
            run = await LocalBackend(store).get(run_id)
            assert run == Run.model_validate(dict(run) | fields)
        failed = next(run_id for run_id, fields in expected.items() if fields["status"] == "failed")
        resumed = await LocalBackend(store).decide(failed, Decision(decision="retry"))
        assert (resumed.status, await Auditor(store).verify(failed)) == ("queued", (1, {}))
