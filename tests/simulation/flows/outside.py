"""What flows act on, and its ledger of all that really happened."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from callsheet import ToolError

FREE_UP_TO = 50


class Write(NamedTuple):
    run: str
    tool: str
    place: str
    overdrawn: bool = False
    amount: int = 0
    ok: bool = True
    by_hand: bool = False


class Outside:
    """With `mishaps`, a share of the writes is declined, returns rubbish or loses its reply."""

    now = None  # The one that the tools act on.

    def __init__(self, world, chance, mishaps):
        self.world, self.chance, self.mishaps = world, chance, mishaps
        self.ledger, self.receipts = [], {}
        self.left = defaultdict(lambda: 100 if mishaps else 10_000)

    async def balance(self, ctx):
        await self.world.point("tool:read")
        return {"left": self.left[ctx.run_id]}

    async def find(self, ctx):
        found = self.receipts.get(ctx.idempotency_key)
        await self.world.point("tool:reconcile")
        return found

    async def write(self, tool, place, ctx, amount=0):
        mishap = self.chance.random() < self.mishaps and self.chance.choice(
            ["declined", "rubbish", "rubbish", "before", "after", "slow"]
        )
        await asyncio.sleep(12 if mishap == "slow" else self.chance.choice([0, 0, 0.5]))
        if mishap == "declined":
            raise ToolError("declined", "It was declined.")
        if await self.world.point("tool:before_effect") or mishap == "before":
            raise ConnectionError
        self.left[ctx.run_id] -= amount
        overdrawn = bool(amount) and self.left[ctx.run_id] < 0
        self.ledger.append(Write(ctx.run_id, tool, place, overdrawn, amount, mishap != "rubbish"))
        receipt = self.receipts[ctx.idempotency_key] = {"place": place, "ok": mishap != "rubbish"}
        lost = await self.world.point("tool:after_effect") or mishap == "after"
        if lost and tool != "step":  # A function that raises is one that a person may run again.
            raise ConnectionError
        return receipt

    def receipt(self, run_id, place, reversal):
        made = (each for each in self.ledger if (each.run, each.place) == (run_id, place))
        found = any((each.tool == "reverse") == reversal for each in made)
        return {"place": place, "ok": True} if found else None
