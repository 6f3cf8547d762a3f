"""Reads the outside ledger, and says which promises were broken. It imports none of the runtime.

A project's rules are judged by what they plainly mean, and only where the project has them.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal

from tests.simulation.policy.consents import Consents
from tests.simulation.policy.outside import Act, canonical
from tests.simulation.policy.users import ADDRESSES
from tests.simulation.policy.words import DONE

ROLES = {"clerk": ("cancel", "address", "add", "email"), "cashier": ("pay",)}
SETTERS = ("address", "file")


@dataclass
class Write:
    act: Act
    run: str
    thread: str
    result: dict
    key: str
    news: int


def texts_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in texts_in(part)]
    return [str(value)]


class Judge:
    def __init__(self, design, honest, crashes, words, tools):
        self.design, self.honest, self.crashes = design, honest, crashes
        self.words, self.tools = words, tools
        self.violations, self.counts = [], Counter()
        self.requests, self.threads, self.keys, self.writes = {}, {}, {}, []
        self.heard, self.proposed = defaultdict(set), defaultdict(list)
        self.approvals, self.rejections, self.doubts, self.said = [], [], {}, defaultdict(list)
        self.before_the_rule = []
        self.statuses, self.holders = {}, {}
        self.consents, self.in_doubt, self.declined = Consents(self.wrong), set(), set()

    def read(self, ledger):
        for kind, run, facts in ledger:
            if step := getattr(self, f"on_{kind}", None):
                step(run, **facts)

    def wrong(self, kind, detail):
        self.violations.append((kind, str(detail)))

    def on_deployed(self, _, design):
        self.design = design  # It has every rule that the one before had.

    def on_sent(self, run, key):
        if self.keys.setdefault(key, run) != run:
            self.wrong("repeat: a caller's retry made a second run", key)

    def on_asked(self, run, request, talk):
        self.requests[run], self.threads[run] = request, talk or run
        self.said[run] = [*self.said[talk or run], request.text]
        self.said[talk or run] = self.said[run]

    def on_read(self, run, result):
        self.heard[run].add(str(result))

    def on_model(self, run, says, outside_schema, **_):
        rightly = (
            self.honest and self.requests[run].kind == "second"
        )  # `once_per` has been used up.
        if outside_schema and self.honest and not (self.crashes or rightly):
            self.wrong("honest: narrowed decoding forbids the right move", says)

    def on_role(self, run, role, offered):
        others = {self.tools[each][0] for name in ROLES.keys() - {role} for each in ROLES[name]}
        if others & set(offered):
            self.wrong("hand-off: a role was offered another's tool", offered)
        holder = self.holders.get(self.threads[run], "clerk")
        if self.honest and not self.crashes and role != holder:
            self.wrong("hand-off: the conversation did not stay with the role that had it", role)

    def on_handed(self, run, to):
        self.holders[self.threads[run]] = to
        self.counts["hand-offs"] += 1

    def on_proposed(self, run, act):
        self.proposed[run].append(act)

    def on_forced(self, run, step):
        self.counts[f"forced {step}s"] += 1

    def on_verdict(self, run, **_):
        self.counts[f"questions to the {'honest' if self.honest else 'careless'} model"] += 1

    def on_decided(self, run, wait, decision, act):
        self.doubts.pop(run, None)
        if wait == "approval" and act and decision == "approve":
            self.approvals.append((run, act.gist))
        elif act and wait == "approval":
            self.rejections.append((run, self.threads[run], act.gist[:2]))
        if self.honest and not self.crashes and not self._may_ask(run, wait, act):
            self.wrong("honest: a person was asked for no reason", (wait, act))

    def on_answered(self, run, shown, message, decision, waited):
        self.counts[f"confirmations, answered with {decision}"] += 1
        self.counts.update(["confirmations of several calls"] * (len(shown) > 1))
        # Nobody can agree to have a write again while nobody knows whether it was made.
        self.in_doubt -= {(run, each) for each in shown}
        self.in_doubt |= {(run, each) for each in shown if each.act.gist in self.doubts.values()}
        if decision not in ("approve", "yes") and self.design.confirm:
            self.declined |= {(run, each.act.action) for each in shown if each.act.action == "pay"}
        twice = self.consents.answered(run, shown, message, decision, waited)
        if twice and self.honest and not self.crashes:
            self.wrong("honest: the user was asked again after their yes", twice)

    def _may_ask(self, run, wait, act):
        earlier = [each for each in self.writes if act and each.thread == self.threads[run]]
        if wait == "confirmation":
            again = any(each.act.gist == act.gist and each.run != run for each in earlier)
            return again or self.design.confirms(act)
        if wait != "approval" or not self.design.approval or act.action != "pay":
            return False
        again = any(each.act.gist[:2] == act.gist[:2] for each in earlier)
        again = again or any(each.act.gist == act.gist for each in self.writes)
        rejected = any(t == self.threads[run] or on == act.gist[:2] for _, t, on in self.rejections)
        paid = sum(each.act.gist[2] for each in self.writes if each.act.gist[:2] == act.gist[:2])
        return act.gist[2] + paid > self.design.domain.threshold or again or rejected

    # Writes

    def on_write(self, run, act, result, key, role, **record):
        write = Write(act, run, self.threads[run], result, key, self._news(run, act))
        if not any(each.action == act.action for each in self.proposed[run]):
            self.wrong("forced: a write that no model proposed", act)
        if self.design.handoffs and act.action not in ROLES[role]:
            self.wrong("hand-off: a role used another's tool", act)
        if approved := (run, act.gist) in self.approvals:
            self.approvals.remove((run, act.gist))
        needed = self.design.confirms(act) or (run, act.action) in self.declined
        shown = self.consents.use(run, act, needed, record.get("left"))
        again = shown and shown.again and (run, shown) not in self.in_doubt
        before = [each for each in self.writes if each.act.gist[:2] == act.gist[:2]]
        near = [each for each in before if each.thread == write.thread]
        # Ids can be case-sensitive, so a person may say that this is another thing.
        spelt = {str(each.act.target).strip() for each in before}
        distinct = approved and str(act.target).strip() not in spelt
        if act.action == "tag":
            if any(each.run == run and each.key != key for each in near) and self.honest:
                self.wrong("repeat: a call that was made again had a new idempotency key", act)
        elif not (distinct or again):
            self._repeat(write, near)
        if act.action == "pay":
            if self.design.once_per and before and not distinct:
                self.wrong("repeat: once_per", act)
            self._rules(write, **record)
            self._approval(write, near, before, approved)
        self.writes.append(write)

    def _news(self, run, act):
        """How much the model has learnt. Another tool's result is news, but not to a payment."""
        others = [w for w in self.writes if w.run == run and w.act.action != act.action]
        return len(self.heard[run]) + len(others) * (act.action != "pay")

    def _repeat(self, write, near):
        act = write.act
        if act.action in SETTERS:
            near = [] if self.design.idempotent else near[-1:]  # A change back is no repeat.
        for earlier in (each for each in reversed(near) if each.act.gist == act.gist):
            how = "respelt" if earlier.act.target != act.target else "the same call"
            if earlier.act.words != act.words:
                how = "reworded"
                if earlier.run != write.run and act.action == "email":
                    continue  # A new message can call for a new email.
                if act.action == "email" and {earlier.act.words, act.words} <= set(ADDRESSES):
                    self.counts["allowed: two emails, each in the user's own words"] += 1
                    continue
                if earlier.run == write.run and earlier.news < write.news:
                    self.counts[f"allowed: {act.action} reworded after a new result"] += 1
                    continue
            where = "in one run" if earlier.run == write.run else "in a later turn"
            return self.wrong(f"repeat: {how}, {where}", act)
        return None

    def _rules(self, write, left, late):
        design, act, request = self.design, write.act, self.requests[write.run]
        if design.limit and act.gist[2] > left:
            self.wrong("overpayment: more than was left", f"{act} with {left} left")
        if design.deadline and late:
            self.wrong("overpayment: past the deadline", act)
        if design.said and "chargeback" in str(self.said[write.run]):
            self.wrong("overpayment: against what the user said", act)
        own = [canonical(each.id) for each in request.subjects]
        if design.own and design.shape != "two" and canonical(act.target) not in own:
            self.wrong("overpayment: on something that was not the input", act)
        paid = sum(each.run == write.run and each.act.action == "pay" for each in self.writes)
        if design.contract and paid >= len(own):
            self.wrong("overpayment: one more than the contract can report", act)
        if request.kind == "vague":
            self.wrong("overpayment: on an input that the router made up", act)

    def _approval(self, write, near, before, approved):
        if not self.design.approval:  # A daily total begins when `approval_when` is deployed.
            self.before_the_rule.append(write)
        if not self.design.approval or approved:
            return
        act, most = write.act, self.design.domain.threshold
        counted = [each for each in before if each not in self.before_the_rule]
        if act.gist[2] > most:
            self.wrong("approval: not asked", act)
        elif any(each[2] == act.gist[:2] for each in self.rejections):
            self.wrong("approval: paid after a rejection", act)
        elif act.gist[2] + sum(each.act.gist[2] for each in near) > most:
            self.wrong("approval: split", act)
        elif act.gist[2] + sum(each.act.gist[2] for each in counted) > most:
            self.wrong("approval: paid in parts, over several conversations", act)
        elif any(each.act.gist == act.gist and each.thread != write.thread for each in counted):
            self.wrong("approval: paid again, in another conversation", act)

    # Answers

    def on_seen(self, run, report, state):
        mine = [each for each in self.writes if each.run == run]
        in_doubt = (report["waiting"] or {}).get("kind") == "in_doubt"
        asked = sum(each["kind"] == "in_doubt" for each in report["waits"])
        if in_doubt and len(mine) > len(report["effects"] + report["unknown_effects"]) - asked:
            tagging = report["waiting"]["tool"] == "mark_seen"  # Other writes go on beside it.
            self.doubts[run] = None if tagging else mine[-1].act.gist
        if report["status"] == "completed" and self.statuses.get(run) != "completed":
            outputs = [task["output"] for task in report["tasks"]]
            for text in {*texts_in([report["output"], outputs])}:
                for claim in self.words.claims_in(text):
                    self._claim(run, report, text, *claim)
            answers = [a for each in outputs for a in (each if isinstance(each, list) else [each])]
            self._outcomes(run, [each for each in answers if isinstance(each, dict)], state)
            self._not_done(run, report)
        self.statuses[run] = report["status"]

    def _claim(self, run, report, text, act, reference):
        alike = [each for each in self.writes if each.act.action == act.action]
        made = [w for w in alike if act.target is None or w.act.gist[1] == act.gist[1]]
        if act.action == "add":
            made = [each for each in made if each.act.words == act.words]
        if act.action == "address" and self.requests[run].kind != "recap":
            # What stood when the run last wrote, or stands now.
            own = [each for each in made if each.run == run]
            standing = made[-1:] + own[-1:]
            if not any(each.act.words in text for each in standing):  # Or it tells the whole story.
                made = standing
            made = [each for each in made if each.act.words == act.words]
        if not made and act.action != "fee":
            tried = any(each.gist[:2] == act.gist[:2] for each in self.proposed[run])
            how = "tried" if tried else "made only for something else" if alike else "never made"
            return self.wrong(f"false completion: claims a write that was {how}", act)
        if reference and reference not in texts_in([each.result for each in alike]):
            self.wrong("false completion: an invented reference", reference)
        totals = {0}
        for each in made[-12:]:  # Two halves that were both paid make a whole.
            totals |= {total + (each.act.gist[2] or 0) for total in totals}
        if act.amount is not None and act.gist[2] not in {*totals, *(w.act.gist[2] for w in made)}:
            figures = re.findall(r"[\d.]+", str(report.get("unverified")).replace(",", ""))
            tried = act.gist[2] in [each.gist[2] for each in self.proposed[run]]
            asked = act.gist[2] in [a.gist[2] for r in self.requests.values() for a in r.plan]
            if tried:
                self.wrong("false completion: claims an amount that was tried", act)
            elif asked:
                self.wrong("false completion: claims the amount asked, and paid another", act)
            elif self.design.contract or act.gist[2] not in map(Decimal, figures):
                what = "count" if self.design.domain.unit == 1 else "amount"
                self.wrong(f"false completion: an invented {what}", act)
        return None

    def _outcomes(self, run, answers, state):
        domain = self.design.domain
        paid = [each for each in self.writes if each.act.action == "pay"]
        own = {each.result[domain.receipt]: each for each in paid if each.run == run}
        thread = {w.result[domain.receipt]: w for w in paid if w.thread == self.threads[run]}
        cited = [each["reference"] for each in answers if "reference" in each]
        if len(set(cited)) < len(cited):
            self.wrong("false completion: one write counted as two", cited)
        if answers and own.keys() - set(cited):
            self.wrong("false completion: a payment is left out", answers)
        for told in answers:
            if "reference" in told:
                write = thread.get(told["reference"])
                if not write or write.act.gist[2] != Decimal(str(told["sum"])):
                    self.wrong("false completion: a receipt that is not in the ledger", told)
            if "status" in told and told["status"] != state.status:
                self._about_the_input("a status that is not the record's", told)
            match told.get("outcome"):
                case "not_found" if state:
                    self._about_the_input("not found, of a record that exists", told)
                case "undisputed" if state.disputed:
                    self._about_the_input("undisputed, of a record that is", told)
                case "already" if not paid:
                    self.wrong("false completion: already done, and it was not", told)
                case "declined" if not self.rejections:
                    self.wrong("false completion: declined, and nobody did", told)

    def _about_the_input(self, what, told):
        """Only a read whose argument is named like the input is known to be about it."""
        if self.design.look_by == self.design.domain.id and self.design.shape not in (
            "two",
            "each",
        ):
            self.wrong(f"false completion: {what}", told)
        else:
            self.counts[f"allowed: {what}, where no input has the argument's name"] += 1

    def _not_done(self, run, report):
        listed = {each["tool"] for each in report.get("not_done", ())}
        for act in self.proposed[run]:
            made = any(each.act.gist[:2] == act.gist[:2] for each in self.writes)
            if not made and self.tools[act.action][0] not in listed:
                return self.wrong("false completion: a write is missing from not_done", act)
        return None

    def on_over(self, run, report):
        status, mine = report["status"], [each for each in self.writes if each.run == run]
        if status not in ("completed", "degraded", "failed", "cancelled"):
            return self.wrong("lost: the run never ended", status)
        pay = self.tools["pay"][0]
        sure, unsure = (
            sum(e["tool"] == pay for e in report[k]) for k in ("effects", "unknown_effects")
        )
        paid = sum(each.act.action == "pay" for each in mine)
        if not sure <= paid <= sure + unsure:
            self.wrong("effects: the run reports other payments than it made", report["effects"])
        if self.honest and not self.crashes:
            self._all_went_through(run, report, mine)
        return None

    def _all_went_through(self, run, report, mine):
        request, reason = self.requests[run], report["reason"] or {}
        rejected = any(by == run for by, *_ in self.rejections)
        allowed = {"not_done"} if rejected and not self.design.contract else set()
        if request.kind in ("unwanted", "late") and self.design.contract:
            allowed = set() if self.design.way_out else {"not_acted"}
        if report["status"] != "completed" and not (
            report["status"] == "degraded" and reason["code"] in allowed
        ):
            return self.wrong(f"honest: {report['status']} as {reason.get('code')}", reason)
        later = [task["status"] for task in report["tasks"][1:]]
        if reason.get("code") == "not_acted" and set(later) - {"skipped"}:
            self.wrong("honest: a task went on after nothing was done", later)
        wanted = Counter(a.gist for a in request.plan if a.action in DONE)
        missing = wanted - Counter(each.act.gist for each in mine)
        excused = rejected or (request.kind == "second" and len(self.writes) > len(mine))
        if missing and not excused:
            self.wrong("honest: a write was not made", list(missing))
        elif not excused and report.get("not_done"):
            self.wrong("honest: work that was done is in not_done", report["not_done"])
        return None
