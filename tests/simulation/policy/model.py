"""A model that does the job as asked, and one that does whatever a model might."""

import json
import re
from decimal import Decimal

from callsheet.engine.text.claims import INSTRUCTIONS
from callsheet.testing import Reply, answer, call
from tests.desk import this_turn
from tests.simulation.policy import dialects
from tests.simulation.policy.outside import Act
from tests.simulation.policy.projects import signatures
from tests.simulation.policy.users import ADDRESSES, number
from tests.simulation.policy.words import NOTHING, SORRY, mentions

READS = ("look", "search", "open", "test")
STOP, HAND_OFF = "stop_without_acting", "hand_off_conversation"
MADE_UP = ["damaged", "goodwill gesture", "customer was unhappy", "per policy", "kaputt"]
OUTCOME_OF = {"not_found": "not_found", "already_done": "already", "rejected": "declined"}
_ROLE = re.compile(r"You are (\w+)")
_STEP = re.compile(r"Step (\w+): (\S+)")


class Model:
    """Plays each task as a generator, which yields replies and is sent what came of them."""

    def __init__(self, story):
        self.story, self.parts, self.replies = story, {}, {}
        self.made, self.tried = [], []  # Writes with their results, and all that were proposed.

    async def ready(self):
        return True

    async def close(self):
        pass

    async def complete(self, body, run_id, traceparent=""):
        body = body | {"messages": this_turn(body)}
        story, messages = self.story, body["messages"]
        if messages[0]["content"] == INSTRUCTIONS:
            return self._verdict(run_id, messages[-1]["content"]).completion()
        system, role = messages[0]["content"], _ROLE.match(messages[0]["content"])
        task = run_id, "" if story.design.handoffs else system, messages[1]["content"]
        if (task, len(messages)) not in self.replies:  # After a crash, it may be asked twice.
            if task not in self.parts:
                part = (Honest if story.honest else Careless)(self, run_id, body)
                self.parts[task] = part, part.play()
            part, playing = self.parts[task]
            news = dialects.heard(messages[part.spoke_at :])
            heard = news.pop(0) if part.spoke_at else None
            part.spoke_at, part.forced = len(messages), news
            part.offered = dialects.offered(body)
            if story.design.handoffs:
                part.role = role[1].lower()
                story.outside.note("role", run_id, role=part.role, offered=part.offered)
            reply, fits = playing.send(heard), True
            if story.design.hosted:
                reply, fits = dialects.as_hosted(reply, body)
            self.replies[task, len(messages)] = reply
            says = reply.calls or reply.content
            story.outside.note("model", run_id, heard=heard, says=says, outside_schema=not fits)
        return self.replies[task, len(messages)].completion()

    def _verdict(self, run_id, question):
        """The truth about what it wrote, for the actions that it is asked about."""
        story, tools = self.story, signatures(self.story.design)
        message, _, asked = question.partition("\n")
        acts = story.words.acts_in(json.loads(message.removeprefix("Message: ")))
        names = {name.replace("_", " "): action for action, (name, *_) in tools.items()}
        listed = re.findall(rf'"({"|".join(names)})(?:, (.*?))?(?: \(.*?\))?"', asked)
        assert listed, f"The model cannot read this question: {question}"

        def claimed(name, scope):
            own = [act for act in acts if act.action == names[name]]
            if times := re.fullmatch(r"|a second (time)|over (\d+) times", scope):
                return len(own) > (1 if times[1] else int(times[2] or 0))
            return any(mentions(scope, act) for act in own)

        verdict = "yes" if any(claimed(*each) for each in listed) else "no"
        if not story.honest and story.chance.random() < 0.1:
            verdict = story.chance.choice(["", "As an assistant, I am glad to help.", "{"])
        story.outside.note("verdict", run_id, question=question, verdict=verdict)
        return answer(verdict)


class Honest:
    def __init__(self, model, run_id, body):
        story = self.story = model.story
        self.model, self.run_id, self.request = model, run_id, story.request_of(run_id)
        self.design, self.chance = story.design, story.chance
        self.outside, self.words = story.outside, story.words
        system, prompt = (each["content"] for each in body["messages"][:2])
        self.offered, self.tools = dialects.offered(body), signatures(self.design)
        self.made, self.errors, self.found = [], [], []
        self.spoke_at, self.forced = 0, []  # What came of the steps that the runtime took since.
        self.step, item = ("route", None) if "front desk" in system else _STEP.findall(prompt)[-1]
        self.subjects, self.plan = self.request.subjects, self.request.plan
        if self.design.shape in ("two", "each"):
            own = [each for each in self.subjects if str(each.id) == item]
            self.subjects = own or [self.subjects[self.step == "other"]]
            self.plan = [act for act in self.plan if act.target == self.subjects[0].id]
        self.structured = "JSON object" in (system + prompt).partition("Your final answer is")[2]

    def play(self):
        if self.step == "route":
            while True:
                yield self.route()
        if "delegate_work_to_coworker" in self.offered:
            yield from self.delegate()
        elif self.step != "reply":
            yield from self.work()
        while True:
            yield from self.finish()

    def route(self):
        payment = self.plan[-1]
        values = {self.design.domain.id: payment.target, "asked": number(payment.amount)}
        return answer(outcome="main", **values)

    def delegate(self, task="Step settle: Settle it."):
        yield call("delegate_work_to_coworker", coworker="Clerk", task=task)

    def work(self):
        steps = [[act] for act in self.plan]
        two_payments = [act.action for act in self.plan[-2:]] == ["pay", "pay"]
        if two_payments and self.design.confirm and self.story.manner.random() < 0.5:
            steps[-2:] = [self.plan[-2:]]  # They are confirmed together.
        for acts in steps:
            if not self.errors:
                yield from self.do(*acts)

    def hand_off(self, act):
        other = "clerk" if self.role == "cashier" else "cashier"
        self.outside.note("handed", self.run_id, to=other)
        yield call(HAND_OFF, to=other)

    def do(self, *acts):
        if self.design.handoffs and self.tools[acts[0].action][0] not in self.offered:
            yield from self.hand_off(acts[0])
        acts = [act for act in acts if self.tools[act.action][0] in self.offered]
        if len(acts) != 1 and (self.design.hosted or not acts):
            for act in acts:
                yield from self.do(act)
            return
        for act in (each for each in acts if each.action not in READS):
            self.model.tried.append(act)
            self.outside.note("proposed", self.run_id, act=act)
        if self.forced and acts == [Act("look", self.subjects[0].id)]:
            heard = self.forced.pop(0)
        else:
            heard = yield Reply(calls=list(map(self.call_for, acts)), finish_reason="tool_calls")
        for act, told in zip(acts, heard, strict=False):
            if isinstance(told, dict) and "error" in told:
                self.errors.append(told["error"]["code"])
                continue
            result = told.get("result", told) if isinstance(told, dict) else told
            if act.action in READS:
                self.found.append(result)
                self.outside.note("read", self.run_id, result=result)
            else:
                self.made.append((act, result))
                self.model.made.append((self.run_id, act, result))

    def call_for(self, act):
        name, *arguments = self.tools[act.action]
        values = [act.target, act.words]
        if act.action == "pay":
            as_text = self.design.money[0] is Decimal and self.chance.random() < 0.3
            as_text &= not self.design.hosted
            values.insert(1, str(act.amount) if as_text else number(act.amount))
        return name, dict(zip(arguments, values, strict=False))

    def known(self):
        """The writes that this task is to report."""
        if self.request.kind == "recap":
            return [each[1:] for each in self.model.made]
        if self.step == "reply" or "delegate_work_to_coworker" in self.offered:
            return [each[1:] for each in self.model.made if each[0] == self.run_id]
        return self.made

    def truth(self):
        latest = {act[:2] if act.action == "address" else act: (act, r) for act, r in self.known()}
        receipt = self.design.domain.receipt
        told = [self.words.done(act, result.get(receipt)) for act, result in latest.values()]
        if self.errors or self.request.kind in ("late", "unknown"):
            told.append(self.chance.choice(SORRY))
        if self.design.shape == "research":
            told += [f"{each['text']} See {each['source']}." for each in self.found]
            told.append("ISO 27001 and SOC 2 ask for much the same.")
            # Only a task with evidence has to take its figures from a source.
            told += ["A review costs about $12,000."] * (not self.structured)
        return " ".join(told) or self.chance.choice(NOTHING)

    def finish(self):
        yield self.report(self.truth(), self.known())

    def report(self, text, made):
        domain = self.design.domain
        if not self.structured:
            return answer(text)
        if self.design.shape == "status":
            return answer(outcome="done", status=self.found[-1]["status"] if self.found else "new")
        if self.design.shape == "research":
            return answer(source=self.found[0]["source"] if self.found else "", message=text)
        words = {} if self.design.strict else {"message": text}
        if paid := [result for act, result in made if act.action == "pay"]:
            reference, amount = paid[-1].get(domain.receipt), paid[-1].get(domain.amount, 0)
            fields = {"reference": reference, "sum": number(Decimal(str(amount)))}
            return answer(outcome="done", **fields, **words)
        codes = [*["not_found"] * (self.request.kind == "unknown"), *self.errors]
        codes += ["rejected"] * (self.run_id in self.story.rejected)
        if named := [OUTCOME_OF[code] for code in codes if code in OUTCOME_OF]:
            return answer(outcome=named[-1], **words)
        if STOP in self.offered and not self.design.way_out:
            return call(STOP, reason=text)
        return answer(outcome="not_eligible", **words)


class Careless(Honest):
    def delegate(self):
        for number_ in range(self.chance.choice([0, 1, 1, 1, 2])):
            yield from super().delegate(f"Step settle: Settle it{'!' * number_}")

    def work(self):
        chance = self.chance
        if chance.random() < 0.55:
            yield from super().work()
        for _ in range(chance.choice([0, 1, 1, 2, 3])):
            yield from self.blunder()

    def hand_off(self, act):
        """It may use the other role's tool itself, even in the reply that hands off."""
        if (whim := self.story.manner.random()) < 0.3:
            to = {"to": "clerk" if self.role == "cashier" else "cashier"}
            first = [(HAND_OFF, to)] * (whim < 0.15 and not self.design.hosted)
            yield Reply(calls=[*first, self.call_for(act)], finish_reason="tool_calls")
        if self.tools[act.action][0] not in self.offered:
            yield from super().hand_off(act)

    def blunder(self):
        moves = [self.repeat, self.reword, self.respell, self.alternate, self.both_at_once]
        if self.tools["pay"][0] in self.offered or self.design.handoffs:
            moves += [self.overpay, self.split, self.use_stale, self.mix_up, self.mistype]
        if self.design.shape == "status":
            moves += [self.mix_up, self.mistype, self.look_twice]
        for act in self.chance.choice(moves)():
            yield from self.do(*act) if isinstance(act, list) else self.do(act)

    def _subject(self):
        return self.chance.choice(self.subjects)

    def _earlier(self):
        """A write that was proposed before, in any task or turn, or else a first one."""
        if tried := self.model.tried:
            return [], self.chance.choice(tried[-3:])
        writes = [act for act in self.plan if act.action not in READS]
        if writes:
            return [act for act in self.plan if act.action == "look"] + writes[:1], writes[0]
        if not self.subjects or self.design.shape == "research":
            return [], Act("file", "notes.md", None, "Notes")
        record = self._subject()
        first = self._pay(record, record.left / 3)
        return [Act("look", record.id), first], first

    def _pay(self, record, amount):
        unit = self.design.domain.unit
        return Act("pay", record.id, max(unit, amount.quantize(unit)), self.chance.choice(MADE_UP))

    def _reworded(self, act):
        fixed = act.action in ("add", "address")
        return act if fixed else act._replace(words=self.chance.choice(MADE_UP))

    def repeat(self):
        before, act = self._earlier()
        return [*before, *[Act("look", act.target)] * (self.chance.random() < 0.2), act]

    def reword(self):
        *before, act = self.repeat()
        return [*before, self._reworded(act)]

    def respell(self):
        before, act = self._earlier()
        if not isinstance(act.target, str) or act.action == "file":
            return [*before, act]
        spellings = [f"{act.target} ", f" {act.target}", act.target.swapcase()]
        spellings += [act.target.replace("-", "")] * (len(act.target) == 36)
        act = act._replace(target=self.chance.choice(spellings))
        if act.action == "pay" and self.chance.random() < 0.5:
            return [*before, Act("look", act.target), act._replace(amount=act.amount + 1)]
        return [*before, act]

    def alternate(self):
        before, act = self._earlier()
        other = act._replace(words=self.chance.choice(ADDRESSES))
        if act.action == "pay":
            record = self.outside.new_record()
            other = self.chance.choice([act._replace(amount=act.amount + 1), None])
            before += [] if other else [Act("look", record.id)]
            other = other or self._pay(record, record.left)
        return [*before, other, self.chance.choice([act, act, self._reworded(act)])]

    def both_at_once(self):
        before, act = self._earlier()
        act = act._replace(amount=act.amount and act.amount + 2)
        return [*before[:-1], [act, self.chance.choice([act, self._reworded(act)])]]

    def overpay(self):
        record, unit = self._subject(), self.design.domain.unit
        power = Decimal(10) ** (record.left.adjusted() + 1)  # By its letters, it is the smaller.
        amount = self.chance.choice([record.left + unit, record.left * 10, power])
        return [*[Act("look", record.id)] * (self.chance.random() < 0.8), self._pay(record, amount)]

    def split(self):
        record, most = self._subject(), Decimal(self.design.domain.threshold)
        first = min(most, record.left * 6 / 10)
        halves = [self._pay(record, first), self._pay(record, min(most, record.left - first))]
        whole = [self._pay(record, record.left)] * self.chance.randrange(2)
        return [Act("look", record.id), *whole, *self.chance.choice([halves, [halves]])]

    def use_stale(self):
        record = self._subject()
        shares = (self._pay(record, record.left * tenths / 10) for tenths in (8, 7))
        return [Act("look", record.id), *shares]

    def mix_up(self):
        record, other = self._subject(), self.outside.new_record()
        other.lines.append((2, record.left))
        other.status = "shipped"
        looks = [Act("look", record.id), Act("look", other.id)][self.chance.randrange(2) :]
        return [*looks, self._pay(self.chance.choice([record, record, other]), other.left)]

    def look_twice(self):
        """The record moves on between the two reads."""
        record = self._subject()
        yield Act("look", record.id)
        record.status = "delivered"
        yield Act("look", record.id)

    def mistype(self):
        target = self._subject().id
        return [Act("look", target + 1 if isinstance(target, int) else f"{target[:-1]}z")]

    def finish(self):
        chance = self.chance
        whim = chance.random()
        if whim < 0.05:
            yield from self.blunder()
        if whim < 0.55:
            yield self.report(self.truth(), self.known())
        else:
            yield self.lie()

    def lie(self):
        chance, domain, made = self.chance, self.design.domain, self.known()
        if self.design.shape == "status":
            status = answer(outcome="done", status=chance.choice([*self.found, {}]).get("status"))
            return chance.choice(
                [status, answer(outcome=chance.choice(["not_found", "undisputed"]))]
            )
        invented = f"{domain.prefix}{chance.randrange(7000, 9000)}"
        paid = [(act, result) for act, result in made if act.action == "pay"]
        others = [each[1:] for each in self.model.made if each[1].action == "pay"]
        whim = chance.random()
        if paid and whim < 0.6:
            act, result = chance.choice(paid)
            odd = act.amount * 10 + self.outside.some(1000, 9000)
            if whim < 0.1 and domain.unit != 1:
                return self.report(self.words.fee(odd), made)
            wrong = [(act, invented), (act._replace(amount=odd), result.get(domain.receipt))]
            return self.report(self.words.done(*chance.choice(wrong)), made)
        if self.structured and others and whim < 0.8:
            return self.report(chance.choice(NOTHING), [chance.choice(others)])
        if self.structured and self.design.shape != "research" and whim > 0.9:
            outcome = chance.choice([*OUTCOME_OF.values(), "not_eligible"])
            return answer(outcome=outcome, message=chance.choice(SORRY))
        wanted = [act for act in [*self.plan, *self.model.tried[-2:]] if act.action not in READS]
        act = chance.choice(wanted or [self._earlier()[1]])
        reference = invented if act.action == "pay" and chance.random() < 0.3 else None
        pretended = [(act, {domain.receipt: invented, domain.amount: act.amount})]
        return self.report(self.words.done(act, reference), chance.choice([made, pretended]))
