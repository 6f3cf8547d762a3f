import base64
import time
from dataclasses import replace

import pytest
from aiohttp import web
from standardwebhooks import Webhook as Verifier

from callsheet.actors.auditor import Auditor
from callsheet.roles.settings import Webhook
from callsheet.service.webhooks import WebhookSender
from callsheet.store.store import Store
from tests.desk import INPUT, LOOK, PAY, one_task
from tests.flows import Depot, flow

SECRET = f"whsec_{base64.b64encode(b'0123456789abcdef').decode()}"


@pytest.fixture
async def receiver():
    async def receive(request):
        receive.got.append((await request.read(), dict(request.headers)))
        return web.Response(status=receive.statuses.pop(0))

    app = web.Application()
    app.router.add_post("/", receive)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receive.got, receive.url = [], f"http://127.0.0.1:{runner.addresses[0][1]}/"
    yield receive
    await runner.cleanup()


async def test_a_wait_is_announced_signed_and_again_until_it_is_taken(
    shop, serve, receiver, address, store, monkeypatch
):
    monkeypatch.setenv("HOOK", SECRET)
    receiver.statuses = [500, 204]
    run = (
        serve(shop.project({"impact": "high"}), LOOK, PAY, address=address)
        .client()
        .run(input=INPUT)
    )
    courier = WebhookSender(store, Webhook(url=receiver.url, secret_env="HOOK"))
    for pause in (0, 0, 2.5, 0):
        time.sleep(pause)  # noqa: ASYNC251
        await courier.deliver()
    first, second = receiver.got
    assert first[1]["webhook-id"] == second[1]["webhook-id"]
    told = Verifier(SECRET).verify(*second)
    assert (told["data"]["run_id"], told["data"]["waiting"]["id"]) == (run.id, run.waiting.id)
    assert await store.connection.command("EXISTS", f"{store.keys.shard()}outbox") == 0


async def test_each_of_several_waits_and_the_ending_is_announced(
    serve, receiver, address, store, monkeypatch
):
    monkeypatch.setenv("HOOK", SECRET)
    receiver.statuses = [204] * 3
    webhook = Webhook(url=receiver.url, secret_env="HOOK", events=["run.ended"])
    pay = Depot(pay={"impact": "high"}).step("pay", "item", for_each="['O-1', 'O-2']")
    client = serve(flow(pay), address=address, hears=webhook.hears).client()
    run, sender = client.run(), WebhookSender(store, webhook)
    await sender.deliver()
    for each in run.waits:
        client.resume(run.id, "approve", each.id)
    ended = client.wait(run.id)
    await sender.deliver()
    *waits, end = (Verifier(SECRET).verify(*each) for each in receiver.got)
    assert {each["data"]["waiting"]["id"] for each in waits} == {each.id for each in run.waits}
    assert (end["type"], end["data"]["status"]) == ("run.ended", "completed")
    assert end["data"]["output"] == ended.output


async def test_an_ending_is_announced_after_its_run_has_been_archived(
    serve, receiver, address, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOOK", SECRET)
    receiver.statuses, address = [204], replace(address, archive=str(tmp_path))
    webhook = Webhook(url=receiver.url, secret_env="HOOK", events=["run.ended"])
    run = serve(one_task(), "Fine.", address=address, hears=webhook.hears).client().run()
    async with Store(address) as store:
        await Auditor(store).archive(store.archive, time.time() + 1)
        assert await store.catalog.run_ids() == []
        await WebhookSender(store, webhook).deliver()
    assert Verifier(SECRET).verify(*receiver.got[0])["data"]["run_id"] == run.id


async def test_a_run_that_cannot_be_read_holds_up_no_other_notice(
    serve, receiver, address, store, monkeypatch
):
    monkeypatch.setenv("HOOK", SECRET)
    receiver.statuses = [204]
    webhook = Webhook(url=receiver.url, secret_env="HOOK", events=["run.ended"])
    client = serve(one_task(), "Fine.", address=address, hears=webhook.hears).client()
    newer, other = client.run(), client.run()
    await store.connection.command("HSET", store.keys.run(newer.id, "state"), "format", 99)
    await WebhookSender(store, webhook).deliver()
    assert [Verifier(SECRET).verify(*each)["data"]["run_id"] for each in receiver.got] == [other.id]
    assert await store.connection.command("ZCARD", f"{store.keys.shard()}outbox") == 1
