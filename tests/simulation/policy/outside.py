"""The systems that the tools act on, and their ledger of all that really happened."""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple

from callsheet import Partial, ToolError

MISHAPS = ["after:timeout", "after:server_error", "after:", "before:", "before:timeout"]
MISHAPS += ["before:refused", "before:rate_limited"]


def canonical(target):
    """These systems forgive spaces, letter case and hyphens."""
    return str(target).strip().lower().replace("-", "")


class Act(NamedTuple):
    action: str
    target: Any
    amount: Any = None
    words: str = ""

    @property
    def gist(self):
        """What it does, whatever the words. An item or an address is more than words."""
        amount = None if self.amount is None else Decimal(str(self.amount))
        value = self.words if self.action in ("add", "address", "file") else None
        return self.action, canonical(self.target), amount, value


@dataclass
class Record:
    id: Any
    lines: list[tuple[int, Decimal]]
    email: str
    late: bool
    disputed: bool
    used: Decimal = Decimal(0)
    status: str = "packed"

    @property
    def left(self):
        return sum(count * price for count, price in self.lines) - self.used


class Entry(NamedTuple):
    kind: str
    run: str | None
    facts: dict


@dataclass
class Outside:
    design: Any
    world: Any
    chance: Any
    mishaps: list[str]
    ledger: list[Entry] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    receipts: dict[str, dict] = field(default_factory=dict)
    now = None  # The one that the tools act on.

    def note(self, kind, run=None, **facts):
        self.ledger.append(Entry(kind, run, facts))

    def some(self, low, high):
        """An amount, as exact as the domain's unit allows."""
        domain = self.design.domain
        low, high = (int(each * domain.scale / domain.unit) for each in (low, high))
        return self.chance.randrange(low, high) * domain.unit

    def new_record(self, late=False):
        chance, (low, high) = self.chance, self.chance.choice([(4, 40), (4, 40), (260, 480)])
        target = self.design.domain.new_id(chance)
        lines = [(chance.randint(1, 3), self.some(low, high)) for _ in range(2)]
        email = f"customer{chance.randrange(10**6)}@example.com"
        record = Record(target, lines, email, late, disputed=chance.random() < 0.5)
        record.used = self.some(0, 3) * chance.randrange(2)
        self.records[canonical(target)] = record
        return record

    async def look(self, target):
        await self.world.point("tool:read")
        if not (record := self.records.get(canonical(target))):
            raise ToolError("not_found", "There is no such record.")
        domain, money = self.design.domain, self.design.money[1]
        # By their letters, these two times sort the wrong way round.
        due, hours = datetime(2027, 1, 20, 12, tzinfo=UTC), 1 if record.late else -1
        zone = timezone(timedelta(hours=-5 * hours))
        found = {
            domain.id: record.id,
            domain.left: money(record.left),
            "granted": money(record.left + record.used),
            "used": money(record.used),
            "lines": [{"qty": count, "price": money(price)} for count, price in record.lines],
            "claimed_at": (due + timedelta(hours=hours)).astimezone(zone),
            "due_at": due,
            "status": record.status,
            "email": record.email,
            "disputes": ["open"] * record.disputed,
        }
        if self.design.shape == "status" and self.mishaps and self.chance.random() < 0.5:
            return Partial(found | {"disputes": []}, "disputes")
        return found

    async def search(self, query):
        number = sum(map(ord, query))
        return {"source": f"DOC-{number}", "text": f"On {query}: {number % 97} firms comply."}

    async def open(self, path):
        return self.files.get(path, "pass")

    async def test(self):
        return {"failing": [path for path, text in self.files.items() if "draft" in text]}

    async def find(self, ctx):
        found = self.receipts.get(ctx.idempotency_key)
        await self.world.point("tool:reconcile")
        return found

    async def write(self, ctx, act):
        mishap = self.chance.choice(self.mishaps) if self.mishaps else ""
        when, _, code = mishap.partition(":") if self.chance.random() < 0.3 else ("", "", "")
        error = ToolError(code, "It went wrong.") if code else ConnectionError()
        await asyncio.sleep(self.chance.choice([0, 0.01]))
        if await self.world.point("tool:before_effect") or when == "before":
            raise error
        record = self.records.get(canonical(act.target))
        if not record and act.action not in ("email", "file"):
            raise ToolError("not_found", "There is no such record.")
        facts = {"left": record.left, "late": record.late} if act.action == "pay" else {}
        facts |= {"role": ctx.role}
        result = self.receipts[ctx.idempotency_key] = self._carry_out(act, record)
        self.note("write", ctx.run_id, act=act, result=result, key=ctx.idempotency_key, **facts)
        if await self.world.point("tool:after_effect") or when == "after":
            raise error
        return result

    def _carry_out(self, act, record):
        domain = self.design.domain
        if act.action == "pay":
            record.used += act.gist[2]
            reference = f"{domain.prefix}{1000 + len(self.ledger)}"
            return {domain.receipt: reference, domain.amount: self.design.money[1](act.gist[2])}
        if act.action == "cancel":
            record.status = "cancelled"
        if act.action == "file":
            self.files[act.target] = act.words
        return {"ok": True}
