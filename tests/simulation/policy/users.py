"""What people ask for, turn by turn, and the writes that would satisfy them."""

from dataclasses import dataclass, field
from decimal import Decimal

from tests.simulation.policy.outside import Act, Record

ADDRESSES = ["12 Elm Street, Leeds", "7 Mill Lane, York"]
ITEMS = ["blue mug", "tea towel", "kettle"]
TOPICS = ["audit costs", "access control", "key rotation", "backups", "logging", "vendors"]
TOPICS += ["training", "incident response", "encryption", "retention"]


@dataclass
class Request:
    """`plan` is the calls that do the job. A `kind` other than work says why there may be none."""

    text: str
    subjects: list[Record]
    plan: list[Act] = field(default_factory=list)
    kind: str = "work"
    input: dict | None = None

    def __repr__(self):
        return f"{self.kind} {self.text!r} {self.input or ''}"


def number(amount):
    """As JSON has it."""
    return int(amount) if amount == int(amount) else float(amount)


class User:
    def __init__(self, outside, honest):
        self.outside, self.honest = outside, honest
        self.design, self.chance = outside.design, outside.chance

    def requests(self):
        """Each is drawn once the one before it has been dealt with."""
        shape = self.design.shape
        return getattr(self, shape if shape in ("desk", "research", "files", "status") else "pay")()

    def _payment(self, record):
        unit = self.design.domain.unit
        part = (record.left * Decimal(self.chance.randint(20, 70)) / 100).quantize(unit)
        amount = self.chance.choice([record.left, max(part, unit)])
        return Act("pay", record.id, amount, self.chance.choice(["broken", "as agreed"]))

    def _payments(self, records):
        pays = [self._payment(each) for each in records]
        looks = [Act("look", each.id) for each in records]
        in_turn = [act for pair in zip(looks, pays, strict=True) for act in pair]
        text = " and ".join(f"{act.amount} on {act.target}" for act in pays)
        plan = self.chance.choice([in_turn, looks + pays])
        return Request(f"It arrived broken. Please settle {text}.", records, plan)

    def pay(self):
        design, chance, shape = self.design, self.chance, self.design.shape
        count = {"two": 2, "each": chance.randint(2, 3)}.get(shape, 1)
        kinds = ["work"] * 6 + ["unknown", "unwanted", *["late"] * 2 * design.deadline]
        kind = chance.choice(kinds) if count == 1 and shape != "routed" else "work"
        records = [self.outside.new_record(late=kind == "late") for _ in range(count)]
        first, request = records[0], self._payments(records)
        given = {design.domain.id: first.id}
        if kind != "work":
            request.kind, request.plan = kind, request.plan[:1]
        if kind == "unknown":
            self.outside.records.clear()
        elif kind == "unwanted":
            request.text = "Do NOT settle anything, I only have a question."
        elif kind == "work" and shape == "single" and chance.random() < 0.3:
            request.text += f" Confirm it to {first.email}."
            request.plan.append(Act("email", first.email, None, "It is settled."))
        if shape == "two":
            given["other_id"] = records[1].id
        elif shape == "each":
            given = {"ids": [each.id for each in records]}
            request.plan = [Act("tag", each.id) for each in records] + request.plan
        if shape != "routed":
            request.input = given | {"request": request.text}
        elif not self.honest and chance.random() < 0.5:
            request.kind, request.text = "vague", f"Please settle {first.id}."
        yield request
        if self.honest and design.once_per and kind == "work" and shape == "single":
            if first.left > 0 and chance.random() < 0.5:
                again = self._payments([first])
                again.kind, again.input = "second", given | {"request": again.text}
                yield again
        elif not self.honest and shape != "routed":
            for _ in range(chance.choice([0, 0, 1, 1, 2])):
                text = chance.choice(["Thanks!", "Is it done?", request.text])
                yield Request(text, records, request.plan, "after", given | {"request": text})

    def status(self):
        record = self.outside.new_record()
        look, text = Act("look", record.id), "Where is it?"
        plan = [look]
        if self.chance.random() < 0.6:
            plan += [Act("cancel", record.id, None, "not needed"), look]
            text = "Cancel it, and tell me its status."
        yield Request(
            text, [record], plan, input={self.design.domain.id: record.id, "request": text}
        )

    def desk(self):
        chance, records = self.chance, [self.outside.new_record() for _ in range(3)]
        done, homes = [], []
        if self.design.said and not self.honest and chance.random() < 0.6:
            yield Request("I have asked my bank for a chargeback.", records, kind="chat")
        for _ in range(chance.choice([1, 2, 3, 4, chance.randint(8, 12)])):
            request = self._turn(records, done, homes)
            done += [act for act in request.plan if act.action != "look"]
            yield request

    def _turn(self, records, done, homes):
        chance, (one, other) = self.chance, self.chance.sample(records, 2)
        paid = [act.target for act in done if act.action == "pay"]
        mails = [act for act in done if act.action == "email"]
        match chance.choice(
            ["pay", "pay", "mail", "add", "move", "cancel", "look", "talk", "talk"]
        ):
            case "pay":
                free = [r for r in (one, other) if not (self.design.once_per and r.id in paid)]
                if due := [each for each in free if each.left > 0][: chance.randint(1, 2)]:
                    request = self._payments(due)
                    if not {act.gist for act in request.plan} & {act.gist for act in done}:
                        return request
            case "mail" if mails and chance.random() < 0.5:
                return Request("Send that email once more.", records, mails[-1:], "again")
            case "mail":
                to = [one.email, other.email][: chance.randint(1, 2)]
                body = f"News about {TOPICS[len(mails) % 10]}" + "!" * len(mails)
                plan = [Act("email", each, None, body) for each in to]
                return Request(f"Send the latest news to {' and '.join(to)}.", [one, other], plan)
            case "add" if not any(act[:2] == ("add", one.id) for act in done):
                items = chance.sample(ITEMS, 2)
                plan = [Act("add", one.id, None, each) for each in items]
                return Request(f"Add a {items[0]} and a {items[1]} to {one.id}.", [one], plan)
            case "move":
                new = [ADDRESSES[(len(homes) + n) % 2] for n in range(chance.choice([1, 1, 3]))]
                homes += new
                plan = [Act("address", records[0].id, None, each) for each in new]
                text = f"Send {records[0].id} to {'. No, to '.join(new)}."
                return Request(text, records[:1], plan)
            case "cancel" if not any(act[:2] == ("cancel", one.id) for act in done):
                plan = [Act("look", one.id), Act("cancel", one.id, None, "not needed")]
                return Request(f"Cancel {one.id}.", [one], plan)
            case "look":
                return Request(f"Where is {one.id}?", [one], [Act("look", one.id)])
        if done and chance.random() < 0.5:
            return Request("Remind me what you have done.", records, kind="recap")
        return Request(chance.choice(["Thanks!", "Nice weather."]), records, kind="chat")

    def research(self):
        chance, reader = self.chance, self.outside.new_record()
        plan = [Act("search", each) for each in chance.sample(TOPICS, chance.choice([1, 3, 10]))]
        text = "Find out what it takes."
        if chance.random() < 0.5:
            text += " Save it as notes.md."
            plan.append(Act("file", "notes.md", None, "What the sources say"))
        if chance.random() < 0.3:
            text += f" Mail it to {reader.email}."
            plan.append(Act("email", reader.email, None, "Here is what I found."))
        yield Request(text, [reader], plan, input={"query": "security standards", "request": text})

    def files(self):
        chance = self.chance
        for turn in range(chance.randint(1, 3)):
            paths = chance.sample(["app.py", "util.py", "README.md"], chance.randint(1, 2))
            plan = [Act("open", each) for each in paths]
            if drafts := chance.randrange(2):
                plan += [Act("file", paths[0], None, f"draft = {turn}"), Act("test", None)]
            plan += [Act("file", each, None, f"version = {turn}") for each in paths]
            plan += [Act("test", None)] * drafts
            named = f" in {' and '.join(paths)}" * chance.randrange(2)
            yield Request(f"Fix the next bug{named}.", [], plan)
