"""The routes that exist for the console."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from callsheet.actors.state import state_of
from callsheet.serve.gateway.run_facts import facts_of
from callsheet.serve.gateway.steps import Steps
from callsheet.store import samples
from callsheet.store.store import Store
from callsheet.testing.runtime import scratch_address
from tests.bank import Bank, pay
from tests.desk import one_task
from tests.fronts import shop_with, window
from tests.serve.test_gateway import http

pytestmark = pytest.mark.xdist_group("console")


def test_the_page_names_every_module_and_they_are_compressed_and_kept(service):
    with httpx.Client(base_url=service.url) as browser:
        page = browser.get("/")
        preloaded = re.findall(r'modulepreload" href="([^"]+)', page.text)
        files = {Path(each).name: browser.get(each) for each in preloaded}
    imported = {name for x in files.values() for name in re.findall(r'from "\./(.+)"', x.text)}
    assert imported | {"app.js"} == files.keys()
    told = files["app.js"].headers
    assert (page.headers["cache-control"], told["content-encoding"]) == ("no-cache", "gzip")
    assert "immutable" in told["cache-control"]
    sources = re.findall(r"-src ([^;]+)", page.headers["content-security-policy"])
    assert (sources[0], set(sources[1:])) == ("'none'", {"'self'"})


def test_the_inbox_counts_only_what_a_key_reaches(service, site, tenant):
    runs = [site.run("payouts", {"payees": ["p1", "p2", "p3"]}), site.run("desk", message="A lamp")]

    def inbox(query="", **grant):
        key = service.key("counter", **{"tenant": tenant} | grant)
        found = http(service, "GET", f"/v1/inbox?{query}", key).json()
        return found["count"], [each["brief"] for each in found["items"]]

    assert inbox("limit=2&offset=2") == (4, ["payee p3", "Which colour?"])
    assert inbox("order=newest&limit=2") == (4, ["Which colour?", "payee p1"])
    assert inbox("kind=question") == inbox(crews=["desk"]) == (1, ["Which colour?"])
    assert inbox(f"tenant={tenant}", tenant="rival") == (0, [])
    assert inbox(f"tenant={tenant}", tenant="default") == (0, [])
    assert inbox(f"tenant={tenant}&limit=0", tenant="default", rights=["read", "admin"]) == (4, [])
    for run in runs:
        site.cancel(run.id), site.wait(run.id)
    assert inbox() == (0, [])


def test_only_the_operator_reads_another_tenants_user(service, site, tenant):
    site.run("desk", message="Hi", user="ann", conversation="c1")
    rival = service.key("rival", tenant="rival", rights=["read", "admin"])
    for part in ("conversations", "conversations/c1", "memory"):
        path = f"/v1/users/ann/{part}?tenant={tenant}"
        told = [http(service, "GET", path, key).status_code for key in (rival, service.admin)]
        assert told == [403, 200]


def test_only_the_operator_starts_a_run_or_sends_an_event_in_another_tenant(service, site, tenant):
    rival = service.key("rival", tenant="rival", rights=["run", "read", "admin"])
    for path, body in (("runs", {"crew": "returns"}), ("events", {"name": "back", "data": {}})):
        send = partial(http, service, "POST", f"/v1/{path}?tenant={tenant}", json=body)
        assert (send(key=rival).status_code, (sent := send()).ok) == (403, True)
        (run,) = site.runs().runs
        site.wait(run.id)
    assert sent.json()["runs"] == [run.id]
    site.cancel(run.id)


def test_a_rejection_is_shown_for_the_same_id_alone_and_a_repeat_names_its_run(service, site):
    def card(order):
        run = site.run("trips", {"order_id": order})
        path = f"/v1/runs/{run.id}/waits/{run.waiting.id}?related=true"
        return run, http(service, "GET", path).json()["related"]

    first, _ = card("O-107")
    site.wait(site.resume(first.id, "reject", first.waiting.id, text="Fraud").id)
    assert [x.state for x in site.runs().runs[0].changes] == [
        *("done", "undone", "not_done", "not_reached")
    ]
    other, related = card("O-10")
    assert (related["runs"], related["rejections"]) == ([], [])
    for spelt in ("o 0107", "107"):
        respelt, related = card(spelt)
        assert [x["run"] for x in related["rejections"]] == [first.id]
        site.wait(site.cancel(respelt.id).id)
    second, related = card("O-107")
    assert [(x["run"], x["text"]) for x in related["rejections"]] == [(first.id, "Fraud")]
    site.wait(site.resume(second.id, "approve", second.waiting.id).id)
    repeat = site.run("trips", {"order_id": "O-107"})
    told = http(service, "GET", f"/v1/runs/{repeat.id}/timeline").json()
    assert told["done_by"]["runs"][0]["id"] == second.id
    site.cancel(other.id)


def test_an_items_approval_shows_no_other_items_calls(service, site):
    run = site.run("payouts", {"payees": ["p1", "p2"]})
    site.resume(run.id, "approve", run.waits[0].id), site.wait(run.id)
    told = http(service, "GET", f"/v1/runs/{run.id}/waits/{run.waits[1].id}").json()
    assert (told["open"], told["call"]["args"], told["earlier"]) == (True, {"payee": "p2"}, [])
    site.cancel(run.id)


def test_a_false_claim_is_told_without_advice_and_its_checks_have_ended(serve):
    service = serve(one_task(*Bank().tools()), *["I have refunded you."] * 3)
    run = service.client().run()
    assert run.reason.message.endswith(" has done it.")
    assert "make the call" in str(service.model.requests[1]["messages"][-1])
    steps = http(service, "GET", f"/v1/runs/{run.id}/timeline").json()["steps"]
    checks = [each["status"] for each in steps if each["name"] == "check of claims"]
    assert checks == ["completed"] * 3


def test_a_run_whose_user_typed_yes_has_its_page_and_its_card(serve, bank):
    shop = shop_with(serve, bank, confirm=True, approval_when="args.amount > 5")
    chat = window(shop, extra_headers={"X-Conversation-Id": "c", "X-User-Id": "ann"})
    chat.say("Refund 20", pay(20))
    chat.say("Yes", keep=0)
    run = shop.runtime.get(shop.runtime.runs().runs[0].id)
    assert shop.events(run, "decided")[0].implicit
    page = http(shop.service, "GET", f"/v1/runs/{run.id}/timeline").json()
    card = http(shop.service, "GET", f"/v1/runs/{run.id}/waits/{run.waiting.id}").json()
    assert (page["decisions"][0]["text"], card["waiting"]["kind"]) == ("Yes", "approval")


def test_runs_of_format_1_have_steps(service):
    archive = Path(__file__).parents[2] / "journals/format-1"
    store = service.enter(Store(replace(scratch_address(), archive=str(archive))))
    for file in archive.glob("runs/*/*.json"):
        snapshot = service.call(store.journal.snapshot(file.stem))
        state = service.call(state_of(store, snapshot))
        steps = list(Steps(state, snapshot.entries).by_id.values())
        assert facts_of(store, snapshot, state).ended == steps[-1].ended
        counted = sum(each.totals.model_calls for each in steps if each.totals and not each.parent)
        assert counted == state.usage.model_calls


def test_a_sample_takes_the_place_of_the_one_from_six_hours_before(service, monkeypatch):
    store = service.enter(Store(scratch_address()))
    for now in (1000, 1010, 1000 + samples.KEPT_SECONDS):
        monkeypatch.setattr(samples, "time", SimpleNamespace(time=partial(float, now)))
        service.call(samples.take_sample(store, {}))
    assert service.call(slots(store)) == 2
    for seconds, times in ((samples.KEPT_SECONDS, [1010, now]), (60, [now])):
        assert [each.at for each in service.call(samples.read_samples(store, seconds))] == times


async def slots(store):
    return await store.connection.command("HLEN", store.keys.tagged("samples"))
