"""Search, lists and usage."""

from datetime import UTC, datetime

import pytest

from callsheet import (
    InvalidInput,
    PermissionDenied,
)
from callsheet.contracts.index import IndexRecord
from callsheet.contracts.runs import RunFilter, RunSummary
from callsheet.service import indexer
from callsheet.service.local import LocalBackend
from callsheet.store.index import postgres as on_postgres
from tests.model_server import eventually
from tests.service.history import CALL, archive_all, ask, both, found, play, project

pytestmark = pytest.mark.xdist_group("postgres")


@both
def test_a_run_is_found_by_its_words_wherever_it_is(service):
    client = service.client()
    order = ask(
        client, "Where is ORD-4417? My Crème brûlée dish, 42.50", user="Annabel.Müller@x.org"
    )
    chinese = ask(client, "我的订单REF00093还没有到货", user="王小明")
    archive_all(service)
    other = ask(client, "Where is ORD-44170? 订货单 1640", user="bob")
    waiting = client.run("desk", {"text": "A voucher, please"})
    for queries, runs in {
        ("4417", "ord-4417", "CREME BRULEE", "ＯＲＤ－４４１７", "nnab", "muller@x", order): [
            order
        ],
        ("订单", "到货", "093", "ref00093", "小明"): [chinese],
        ("nnab 4417", "ORD-4417 ülle", "ulle anna dish 42.5", "$42.500"): [order],
        ("ere", "nnab 44170", "annab-4417", "nnabn 4417", "42.6"): [],
        ("1,640.00", "bob 1640.0"): [other],
        ("nnab where zebra says hello creme ulle",): [order],
        ("where", "ORD"): [other, order],
        ("zebra",): [other, chinese, order],
        ("7788", "send_voucher"): [waiting.id],
        ("441", "where 订单", "annabelle", "9035", "?!", "%", "_", "\0"): [],
        ("where OR bob", '"where" NOT 4417', "whe*", "words:where", "' OR 1=1 --", "a & !b"): [],
    }.items():
        assert {q: found(client, q) for q in queries} == dict.fromkeys(queries, runs)
    row = client.runs(q="7788", inbox=True).runs[0]
    assert (row.status, row.asked, row.result) == (
        "waiting",
        "A voucher, please",
        waiting.waiting.message,
    )
    assert [(x.state, x.args) for x in row.changes] == [("waiting", {"code": "VX-7788"})]
    client.resume(waiting.id, "approve", waiting.waiting.id)
    client.wait(waiting.id)
    (row,) = client.runs(q="rc-9035").runs
    assert ([x.state for x in row.changes], client.runs(q=other).runs[0].changes) == (["done"], [])
    assert (row.status, row.result, row.tokens) == ("completed", "Zebra says hello.", 220)
    assert (row.cost, found(client, inbox=True)) == (pytest.approx(2 * CALL), [])


def test_an_id_is_found_whole_and_never_by_its_separate_parts(service):
    client = service.client()
    other = ask(client, "BK-204 at H-10, INV-2024-002, PO-2024-001, ann@x.org, bo@y.com, 42 or 5")
    ours = ask(client, "O’Neill: BK-0107 (INV-2024-001), REF0093 and A-1-23-4-5-6.")
    for queries, runs in {
        ("BK-10", "BK10", "H-204", "BK-20", "ann@y.com", "42.5", "A-12-3", "A-1-23-4-6"): [],
        ("BK-107", "bk107", "BK0107", "#bk/107", "oneill", "O'Neill", "neill", "REF-93"): [ours],
        ("INV-2024-001", "INV2024-1", "a-1-23-4-5-6"): [ours],
        ("H-10", "10", "ann@x.org"): [other],
        ("2024-001",): [ours, other],
    }.items():
        assert {q: found(client, q) for q in queries} == dict.fromkeys(queries, runs)


def test_a_run_that_no_runner_has_seen_is_found(serve, address):
    client = serve(project(), address=address, working=False).client()
    run = client.submit("desk", {"text": "About ORD-4417"})
    assert [(x.id, x.status) for x in client.runs(q="4417").runs] == [(run.id, "queued")]


@both
async def test_filters_and_pages_agree_with_a_plain_scan(store, monkeypatch):
    monkeypatch.setattr(on_postgres, "_RECENT", 7)
    await indexer.catch_up(store)
    day = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
    runs = [
        RunSummary(
            id=f"{n:020x}0",
            crew="ab"[n % 2],
            status="failed" if n % 5 else "completed",
            tenant="tu"[n % 3 > 0],
            user=f"user{n % 7}x",
            version=f"v{n // 20}",
            created=day + n // 4 * 21_600,  # Four at each moment.
            asked="often" + " seldom" * (n % 11 == 0),
        )
        for n in range(60)
    ]
    for part in (runs[:30], runs[30:], runs):
        records = [IndexRecord(summary=each, text=each.asked) for each in part]
        await store.index.call(lambda db, records=records: db.write(db.stamp(), records))
    for wanted, test in [
        ({}, lambda x: True),
        ({"q": "often", "crew": "a", "tenant": "u"}, lambda x: (x.crew, x.tenant) == ("a", "u")),
        ({"q": "seldom"}, lambda x: "seldom" in x.asked),
        ({"q": "ser3", "status": "failed"}, lambda x: (x.user, x.status) == ("user3x", "failed")),
        ({"q": "seldom ser4"}, lambda x: x.user == "user4x" and "seldom" in x.asked),
        ({"version": "v0", "user": "user1x"}, lambda x: (x.version, x.user) == ("v0", "user1x")),
        (
            {"since": "2026-03-02", "until": "2026-03-02"},
            lambda x: 0 < (x.created - day) // 86400 < 2,
        ),
        ({"until": "2026-03-01T08:00:00+02:00"}, lambda x: x.created == day),
        ({"crew": "\0"}, lambda x: False),
    ]:
        seen, cursor = [], None
        while not seen or cursor:
            page = await LocalBackend(store).page(RunFilter(limit=3, cursor=cursor, **wanted))
            seen, cursor = [*seen, page.runs], page.next
        assert [each for page in seen for each in page] == list(filter(test, runs))[::-1], wanted


@both
def test_a_key_finds_and_counts_only_what_it_reaches(service):
    acme, operator = service.client("a", tenant="acme", rights=["run", "read"]), service.client()
    desk, own, ours = ask(acme, "same"), ask(acme, "same", "own"), ask(operator, "same")
    limited = service.client("limited", tenant="acme", crews=["own"])
    assert (found(acme, "same"), found(limited, "same")) == ([own, desk], [own])
    assert found(limited, "same", crew="desk") == limited.usage(crew="desk").rows == []
    assert (found(operator, "same"), found(operator, "same", tenant="acme")) == (
        [ours],
        [own, desk],
    )
    assert found(operator, "same", all_tenants=True) == [ours, own, desk]
    assert [
        {row.name: row.runs for row in each.usage("tenant").rows}
        for each in (operator, acme, limited)
    ] == [{"acme": 2, "default": 1}, {"acme": 2}, {"acme": 1}]
    for attempt in (lambda: acme.runs(all_tenants=True), lambda: acme.usage(tenant="default")):
        with pytest.raises(PermissionDenied):
            attempt()


def test_personal_data_and_secrets_are_not_in_the_index(service, tmp_path):
    client, key = service.client(), "sk-abcdefghijklmnop1234"
    text = f"ORD-4417, card 4111 1111 1111 1111, zelda@example.com, {key}"
    runs = [ask(client, text + more, "private") for more in ("", " and so on" * 100)]
    assert (found(client, "4417"), found(client, "zelda")) == (runs[::-1], [])
    assert client.runs().runs[1].asked == "ORD-4417, card ***1111, z***@example.com, ***"
    stored = b"".join(each.read_bytes() for each in (tmp_path / "index").iterdir())
    assert [each for each in ("4111 1", "zelda", key[3:]) if each.encode() in stored] == []


@both
def test_usage_counts_each_run_once(service):
    client = service.client()
    stopped, waiting = ask(client, "An outage"), client.run("desk", {"text": "A voucher"})
    ask(client, "Hello", "own")
    assert (client.usage().total.runs, client.usage().total.model_calls) == (3, 2)
    archive_all(service)
    play.out = False
    client.resume(stopped, "retry")
    client.resume(waiting.id, "approve", waiting.waiting.id)
    assert [client.wait(each).status for each in (stopped, waiting.id)] == ["completed"] * 2
    report, today = client.usage("model"), datetime.now(UTC).date()
    assert [(x.name, x.runs, x.prompt_tokens, x.cost, x.unpriced_calls) for x in report.rows] == [
        ("dear", 2, 300, pytest.approx(3 * CALL), 0),
        ("scripted", 1, 100, None, 1),
    ]
    total = report.total
    assert (total.runs, total.cost, total.priced_cost) == (3, None, pytest.approx(3 * CALL))
    assert [(x.name, x.runs) for x in client.usage("crew").rows] == [("desk", 2), ("own", 1)]
    assert client.usage(since="2026-01-01", until=today).rows[-1].name == str(today)
    assert client.usage(until="2026-01-01").rows == []
    with pytest.raises(InvalidInput, match="by days"):
        client.usage(since="2026-01-01T10:00")
    listed = client.runs()
    archive_all(service)
    client.reindex()
    assert eventually(lambda: client.usage("model") == report)
    assert client.runs() == listed
