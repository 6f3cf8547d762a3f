"""What an author chose for a project, drawn from a seed."""

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal


@dataclass(frozen=True)
class Domain:
    """A business's own words for looking a record up, and for giving out something that it has."""

    thing: str
    look: str
    pay: str
    id: str
    amount: str
    words: str
    receipt: str
    left: str
    new_id: Callable
    prefix: str
    done: str
    unit: Decimal = Decimal("0.01")
    scale: int = 1

    @property
    def threshold(self):
        return 500 * self.scale

    def __repr__(self):
        return self.thing


def _numbered(pattern):
    return lambda chance: pattern.format(chance.randrange(10_000, 100_000))


DOMAINS = [
    Domain(
        *("order", "get_order", "issue_refund", "order_id", "amount", "reason", "refund_id"),
        *("total", _numbered("ORD-{}"), "R-", "refunded"),
    ),
    Domain(
        *("invoice", "get_invoice", "pay_invoice", "invoice_id", "amount", "memo", "payment_id"),
        "outstanding",
        lambda chance: str(uuid.UUID(int=chance.getrandbits(128), version=4)),
        *("pay_", "paid"),
    ),
    Domain(
        *("account", "fetch_account", "grant_credit", "account_number", "value", "note"),
        *("credit_id", "allowance", lambda chance: chance.randrange(10**6, 10**7), "CR"),
        "credited",
    ),
    Domain(
        *("article", "check_stock", "reserve", "sku", "quantity", "comment", "ticket"),
        *("in_stock", _numbered("mug-{}"), "T-", "reserved", Decimal(1)),
    ),
    Domain(  # Its sums are past what a float holds exactly.
        *("wallet", "get_wallet", "transfer", "wallet", "units", "description", "transfer_id"),
        *("balance", _numbered("w{}x"), "TX-", "transferred", Decimal(1), 10**15),
    ),
]
SHAPES = {
    "single": 5,  # One task that pays.
    "reply": 3,  # The same, and a task without tools that writes to the customer.
    "two": 2,  # Two tasks that each pay.
    "each": 2,  # A `for_each` that pays.
    "managed": 1,  # A manager, who has the clerk pay.
    "routed": 1,  # A model reads the inputs from a message.
    "status": 1,  # A task that reports a status, and may cancel.
    "desk": 4,  # A chat with many tools.
    "research": 1,
    "files": 1,
}


@dataclass(frozen=True)
class Design:
    domain: Domain
    shape: str
    money: tuple[type, type]  # In arguments, and in results.
    typed: bool
    look_by: str
    limit: str | None
    own: bool
    deadline: bool
    said: bool
    once_per: bool
    approval: bool
    contract: bool
    way_out: bool
    reconcile: bool
    report_errors: bool
    idempotent: bool
    lock: bool
    hosted: bool
    strict: bool = False  # Rules pin the look-up and the answer has no words, so steps are forced.
    confirm: str | None = None  # The user confirms payments: "all", or the "large" ones.
    confirm_text: bool = False  # Its words show what is left, and leave an argument out.
    handoffs: bool = False  # A cashier makes the payments, and the clerk does the rest.

    def confirms(self, act):
        least = self.domain.threshold // 10 if self.confirm == "large" else 0
        return bool(self.confirm) and act.action == "pay" and act.gist[2] > least


def design_of(number):
    chance = random.Random(f"design {number}")
    domain, (shape,) = chance.choice(DOMAINS), chance.choices(list(SHAPES), SHAPES.values())
    money = chance.choice([(float, float)] * 3 + [(Decimal, Decimal)] * 3 + [(float, Decimal)])

    def maybe(odds=0.5):
        return chance.random() < odds

    design = Design(
        domain=domain,
        shape=shape,
        money=(int, int) if domain.unit == 1 else money,
        typed=maybe(),
        look_by="id" if maybe(0.1) else domain.id,
        limit=chance.choice([None, None, "left", "left", "difference", "lines", "let"]),
        own=maybe(0.4) and shape != "desk",
        deadline=maybe(0.2),
        said=maybe(0.4) and shape == "desk",
        once_per=maybe(0.35),
        approval=maybe(0.4),
        contract=(maybe() and shape != "desk") or shape == "status",
        way_out=maybe(),
        reconcile=maybe(0.25),
        report_errors=maybe(0.25),
        idempotent=maybe(0.3),
        lock=maybe(0.15),
        hosted=maybe(0.25),
    )
    if shape in ("single", "reply", "each", "routed", "status") and maybe(0.25):
        design = replace(design, strict=True, contract=True, limit=design.limit or "left")
    if maybe(0.5 if shape == "desk" else 0.3):
        confirm = chance.choice(["all", "all", "large"])
        design = replace(design, confirm=confirm, confirm_text=maybe())
    return replace(design, handoffs=shape == "desk" and maybe())
