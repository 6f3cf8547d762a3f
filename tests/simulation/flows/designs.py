"""A seed's flow: steps of each kind, nested in lists, loops, branches and child crews."""

import random
from dataclasses import dataclass, field

from callsheet import Crew, Role, Task, ToolContext, tool
from tests.simulation.flows.outside import FREE_UP_TO, Outside

KINDS = {"book": 6, "step": 3, "look": 1, "sleep": 3, "wait_for": 4, "pay": 2, "crew": 4, "role": 1}
HANDLERS = ("book", "book", "step", "sleep", "wait_for")


@dataclass
class Design:
    """`crews` has the flow as "flow", and its children. The sets hold tasks' names."""

    crews: dict = field(default_factory=dict)
    kinds: dict = field(default_factory=dict)
    undoes: set = field(default_factory=set)
    handlers: set = field(default_factory=set)
    approved: set = field(default_factory=set)  # Tools that always need an approval.
    features: set = field(default_factory=set)


async def step(place: str, ctx: ToolContext) -> dict:
    return await Outside.now.write("step", place, ctx)


def tools_of(chance, design):
    async def find(ctx):
        return await Outside.now.find(ctx)

    def options(name):
        if approved := chance.random() < 0.2:
            design.approved.add(name)
        return {
            "timeout": 5,
            "impact": "high" if approved else "low",
            "reconcile": find if chance.random() < 0.5 else None,
            "max_concurrent": 1 if chance.random() < 0.2 else None,
        }

    @tool(effect="read")
    async def balance(ctx: ToolContext) -> dict:
        """Tell what is left."""
        return await Outside.now.balance(ctx)

    @tool(once_per=["place"] * chance.randrange(2), **options("book"))
    async def book(place: str, ctx: ToolContext) -> dict:
        """Book."""
        return await Outside.now.write("book", place, ctx)

    @tool(once_per=["seat"], **options("take"))
    async def take(place: str, seat: str, ctx: ToolContext) -> dict:
        """Take the one seat, which all runs want."""
        return await Outside.now.write("take", place, ctx)

    @tool(
        requires=["args.amount <= results.balance.left"],
        approval_when=f"args.amount > {FREE_UP_TO}",
        timeout=5,
    )
    async def charge(place: str, amount: int, ctx: ToolContext) -> dict:
        """Charge."""
        return await Outside.now.write("charge", place, ctx, amount)

    @tool(**options("reverse"))
    async def reverse(place: str, ctx: ToolContext) -> dict:
        """Reverse what was done at a place."""
        return await Outside.now.write("reverse", place, ctx)

    return {each.__name__: each for each in (balance, book, take, charge, reverse)}


class Designer:
    def __init__(self, seed):
        self.chance, self.design = random.Random(f"flow {seed}"), Design()
        self.tools = tools_of(self.chance, self.design)
        self.clerk = Role("Booker", tools=[self.tools["book"]])
        # Items that each book and then wait tend to fail together, and to be undone side by side.
        self.saga = self.maybe("saga", 0.25)
        self.design.crews["flow"] = self.crew(0, self.chance.randint(2, 3))

    def maybe(self, feature, odds):
        if chosen := self.chance.random() < odds:
            self.design.features.add(feature)
        return chosen

    def named(self, kind):
        self.design.kinds[name := f"{kind}_{len(self.design.kinds)}"] = kind
        self.design.features.add(kind)
        return name

    def read(self):
        return Task(name=self.named("look"), tool=self.tools["balance"])

    def crew(self, depth, size):
        """It ends with a read, so that a loop over it has a `previous`."""
        kinds = {k: v for k, v in KINDS.items() if k != "crew" or depth < 2}
        chosen = self.chance.choices(list(kinds), list(kinds.values()), k=size)
        if self.saga:
            chosen = ["book", "wait_for"] if depth else ["book", "crew", "book"]
        if not depth and self.maybe("take", 0.25):
            chosen.insert(0, "take")
        side_by_side = self.maybe("parallel", 0.35 * (not self.saga))
        tasks = [self.read()] if "pay" in chosen else []
        tasks += [self.task(kind, depth, side_by_side) for kind in chosen]
        for task in (each for each in tasks if each.tool is self.tools["charge"]):
            task.context = tasks[:1]
        tasks += [self.read()] if depth else []
        tasks[0].inputs = {"at": "string"}
        return Crew(tasks, parallel=self.chance.choice([1, 2, 4]))

    def task(self, kind, depth, side_by_side):
        chance, name = self.chance, self.named(kind)
        keys, place = {"async_execution": side_by_side}, f"input.at + '{name}'"
        listed, handled = (
            (kind == "crew", 0.8 * (not depth)) if self.saga else (0.3 / (1 + depth), 0.5)
        )
        if kind not in ("take", "role") and self.maybe("for_each", listed):
            keys["for_each"] = str(["0", "1", "2"][: chance.randint(2, 3)])
            place += " + '[' + item + ']'"
        if self.maybe("on_error", handled):
            keys["on_error"] = self.on_error(place)
        if kind in ("book", "step", "crew") and self.maybe("until", 0.15):
            keys |= {"until": "round == 2", "max_rounds": 2}
            place += " + (previous == null ? '#1' : '#2')"
        return Task(name=name, **keys, **self.performer(name, kind, place, depth))

    def on_error(self, place):
        if not self.maybe("handler", 0.6):
            return "skip"
        self.design.handlers.add(name := self.named(kind := self.chance.choice(HANDLERS)))
        return {"task": Task(name=name, **self.performer(name, kind, f"{place} + '/{name}'"))}

    def performer(self, name, kind, place, depth=0):
        chance, tools, args = self.chance, self.tools, {"place": place}
        match kind:
            case "look":
                return {"tool": tools["balance"]}
            case "sleep":
                return {"sleep": chance.choice([0.2, 2, 7])}
            case "wait_for":
                seconds, key = chance.choice([1, 4, 12]), chance.choice(["'a'", "'b'"])
                return {"wait_for": {"event": "news", "key": key, "seconds": seconds}}
            case "book":
                keys = {"tool": tools["book"], "args": args, "validation_rules": ["output.ok"]}
            case "take":
                keys = {"tool": tools["take"], "args": args | {"seat": "'1A'"}}
            case "pay":
                keys = {"tool": tools["charge"], "args": args | {"amount": chance.choice([40, 70])}}
            case "step":
                keys = {"python": step, "args": args, "validation_rules": ["output.ok"]}
            case "role":
                keys = {"agent": self.clerk, "description": f"Book <{{at}}{name}>."}
            case "crew":
                child = self.design.crews[name] = self.crew(depth + 1, chance.randint(1, 2))
                keys = {"crew": child, "args": {"at": f"{place} + '/'"}}
        if self.maybe("undo", 0.2 if kind == "crew" else 0.75):
            self.design.undoes.add(name)
            keys["undo"] = {"tool": tools["reverse"], "args": args}
        return keys


def design_of(seed):
    return Designer(seed).design
