"""The operator, who has every tenant."""

import re

from playwright.sync_api import expect

from callsheet.contracts.access import RIGHTS
from callsheet.contracts.scheduling import Report, Traffic
from callsheet.contracts.tools import Breaker
from callsheet.store.maintenance import GENERATION
from callsheet.store.redis.expiring_set import ExpiringSet
from callsheet.store.samples import take_sample
from callsheet.store.tools.health import Try
from callsheet.tools.workers.offences import OFFENCES, charge
from tests.serve.console.conftest import MARKS
from tests.serve.console.test_approver import refund
from tests.store.test_versions import serving, take_over

pytestmark = MARKS


def test_the_operator_decides_for_a_tenant_and_reads_its_usage(staff, site, shop, tenant):
    site.run("desk", message="Hi there", user="ann", conversation="c1")
    refund(site)
    me = staff("olga", *RIGHTS, tenant="default")
    me.type(me.field("Tenant"), tenant)
    expect(me.page.locator("tbody tr")).to_have_count(2)
    me.press(me.link("ann", exact=True).first)
    me.sees(f"Tenant {tenant}", "Hello. How can I help?")
    me.open("Inbox")
    expect(me.field("Tenant")).to_contain_text(tenant)
    me.choose(me.field("Tenant"), tenant)
    me.sees("1–1 of 1")
    me.audit()
    me.press(me.link(re.compile(f"ORD-1002.*{tenant}$")))
    me.press(me.button("Approve"))
    me.sees(f"Tenant {tenant}", "issue_refund has run")
    assert shop.done(tenant) == [("ORD-1002", 1899.99)]
    me.press(me.link("Run of refunds"))
    me.sees("completed")

    me.open("Usage")
    me.press(me.link("By tenant"))
    cells = me.page.locator("tr", has=me.link(tenant, exact=True)).get_by_role("cell")
    expect(cells).to_have_text([tenant, "2", "5", "500", "50", "0%", "0.00225", ""])
    me.audit()

    # Nothing starts until the operator has said in which tenant.
    me.open("New run")
    me.type(me.field("order_id"), "ORD-1001")
    me.type(me.field("complaint"), "Late")
    me.press(me.button("Start run"))
    me.sees("Choose the tenant that this run is for.")
    me.choose(me.field("Tenant"), tenant)
    me.press(me.button(f"Start run in {tenant}"))
    me.sees("completed")
    assert shop.done(tenant)[1:] == [("ORD-1001", 42.5)]
    me.open("Chat")
    expect(me.field("Tenant")).to_contain_text(tenant)
    expect(message := me.page.get_by_role("textbox", name="Message")).to_have_count(0)
    me.choose(me.field("Tenant"), tenant)
    me.choose(me.field("Crew"), "desk")
    me.type(message, "Hi")
    me.press(me.button(f"Send in {tenant}"))
    me.link("Its run").wait_for()
    assert len(site.conversations(f"console:olga-{tenant}")) == 1


def test_the_operator_watches_the_scheduler_and_freezes_a_crew(staff, service, shop, screen):
    async def fail():
        tools = {n: x for crew in shop.compiled.crews.values() for n, x in crew.tools.items()}
        spec = tools["get_order"].rebuilt(breaker=Breaker(failures=1))
        ExpiringSet(service.store, OFFENCES, "").add(*charge(["get_page"]))
        await service.store.health.tried(Try(spec, "unlucky", screen), "failed", 0)

    service.call(fail())
    traffic = Traffic(admitted=8, queued=31, prompt_tokens=1000, cached_tokens=850)
    service.call(service.store.model_load.exchange("busy", "runner", Report(traffic=traffic)))
    service.call(take_sample(service.store, {"default": "busy"}))
    me = staff("olga", *RIGHTS, tenant="default")
    me.open("Health")
    me.sees("No run can be served.", "Queued 31 peak 31", "85%", "Redis memory", "Versions")
    me.sees("Quarantined: get_page.", "The breaker of get_order is open for 1 tenant.", "unlucky")
    me.audit()
    me.press(me.button("Freeze long"))
    me.page.keyboard.press("Enter")  # The focus is on the way out.
    assert service.client().health().frozen == {}
    for verb, frozen in (("Freeze", ["long"]), ("Release", [])):
        me.press(me.button(f"{verb} long"))
        me.press(me.button(verb))
        expect(me.page.get_by_role("dialog")).to_have_count(0)
        assert list(service.client().health().frozen) == frozen

    old, new = (service.call(serving(service.store, f"{screen} {each}")) for each in "ab")
    me.page.reload()
    me.press(me.button(f"Roll back to {old}"))
    me.press(me.in_dialog("Roll back"))
    expect(me.page.locator("tr", has=me.link(old, exact=True))).to_contain_text("starting")
    assert service.call(take_over(service.store)) == old != new
    service.call(service.store.maintenance.hold(GENERATION, "", 0, force=True))
