"""What must be true of flows afterwards, by the outside ledger and by what callers were told."""

import json
import re
from collections import Counter, defaultdict

from tests.simulation.flows.outside import FREE_UP_TO
from tests.simulation.world import EPOCH

ENDED = ("completed", "degraded", "failed", "cancelled")


def name_of(place):
    return re.search(r"(\w+)(\[\d\])?(#\d)?$", place)[1]


class Judge:
    """`lateness` is by how much a timer may be late, if that can be said."""

    def __init__(self, design, callers, lateness=None):
        self.design, self.callers, self.lateness = design, callers, lateness
        self.ledger = callers.outside.ledger

    def violations(self):
        for run in self.callers.runs:
            writes = [each for each in self.ledger if each.run == run.id]
            yield from self.of_writes(run, writes)
            if run.status not in ENDED:
                waits = [each.kind for each in run.waits]
                what = "a timer" if waits and {*waits} <= {"timer", "event"} else "a flow"
                yield f"{what} was lost: {run.id} is {run.status}, with {waits}"
                continue
            yield from self.of_undos(run, writes)
            yield from self.of_timers(run)
            if run.reason and run.reason.code in ("budget_exceeded", "internal_error"):
                yield f"a flow stood still: {run.reason.message}"
        yield from self.of_the_seat()
        yield from self.of_events()

    def is_within(self, place, outer):
        """A task's handler is no part of it."""
        inner = place.removeprefix(outer)
        own_handler = inner.startswith("/") and inner[1:] in self.design.handlers
        return place.startswith(outer) and inner[:1] in ("", "/", "#") and not own_handler

    def of_writes(self, run, writes):
        counts = Counter((each.tool == "reverse", each.place) for each in writes)
        if any(entry.event.type == "run_resumed" for entry in self.callers.traces[run.id]):
            # A person may call a function again that returned rubbish, unless it has an undo.
            bad = {each.place for each in writes if each.tool == "step" and not each.ok}
            counts.subtract((False, x) for x in bad if name_of(x) not in self.design.undoes)
        for (undoes, place), count in counts.items():
            if count > 1:
                yield f"{'an undo' if undoes else 'a step'} ran twice: {place}"
        for each in (each for each in writes if not each.by_hand):
            gated = each.tool in self.design.approved or each.amount > FREE_UP_TO
            if gated and (run.id, each.tool, each.place) not in self.callers.approved:
                yield f"an approval was bypassed: {each}"
            if each.overdrawn:
                yield f"a rule was broken: {each}"
        made = {
            (each.tool, each.place) for each in writes if each.tool != "step" and not each.by_hand
        }
        told, unsure = (
            {(each.tool, each.args["place"]) for each in listed}
            for listed in (run.effects, run.unknown_effects)
        )
        if run.status in ENDED and not told <= made <= told | unsure:
            yield f"{run.id} reports {told} and made {made}"

    def of_undos(self, run, writes):
        design, standing, undone = self.design, [], []
        for each in writes:
            if each.tool != "reverse":
                standing.append(each.place)
                continue
            if each.place not in standing and design.kinds[name_of(each.place)] != "crew":
                yield f"what did not stand was undone: {each.place}"
            yield from self.of_no_return(run, writes, each)
            standing = [place for place in standing if not self.is_within(place, each.place)]
            undone.append(each.place)
        stopped = run.status in ("failed", "cancelled")
        failed = [f"@{each.task}" for each in run.failures]

        def is_due(place):
            return stopped or any(self.is_within(place, each) for each in failed)

        spared = [place for run_id, place in self.callers.left_standing if run_id == run.id]
        for place in standing:
            owed = name_of(place) in design.undoes
            if owed and is_due(place) and not any(self.is_within(place, each) for each in spared):
                yield f"an undo was lost: {place} of {run.id}"
        yield from (f"good work was undone: {place}" for place in undone if not is_due(place))
        if sorted(undone) != sorted(f"@{each.task}" for each in run.undone):
            yield f"{run.id} reports {run.undone} as undone, and undid {undone}"
        # A run's tools write one at a time, so their order is known.
        kinds = ("book", "take", "pay")
        made = [w.place for w in writes if w.tool != "reverse" and w.place in undone]
        made = [place for place in made if design.kinds[name_of(place)] in kinds]
        if not run.failures and made[::-1] != [place for place in undone if place in made]:
            yield f"undone out of order: {undone} after {made}"

    def of_no_return(self, run, writes, undo):
        """No tool's write is undone unasked, while a later charge that has no undo stands."""
        before = writes[: writes.index(undo)]
        made = [at for at, w in enumerate(before) if w.place == undo.place and w.tool != "step"]
        asked = undo.by_hand or (run.id, undo.place) in self.callers.undone_anyway
        for each in before[made[-1] :] if made and not (asked or run.failures) else ():
            names = map(name_of, each.place.split("/"))
            if each.tool == "charge" and self.design.undoes.isdisjoint(names):
                yield f"undone past a point of no return: {undo.place} before {each.place}"

    def of_the_seat(self):
        holder = None
        for each in self.ledger:
            if each.tool == "take" and holder:
                yield f"a once_per write was repeated: {each}"
            if each.tool == "take" or (each.run, each.place) == holder:
                holder = (each.run, each.place) if each.tool == "take" else None

    def of_timers(self, run):
        due, resumed = {}, 0
        for entry in self.callers.traces[run.id]:
            event = entry.event
            if event.type == "wait_opened" and event.waiting.kind == "timer":
                if due.setdefault(event.waiting.task, event.waiting.expires) != event.wake_at:
                    yield f"a timer was moved: {event.waiting.task}"
            elif event.type == "run_resumed":  # No timer fires while its run is cancelled.
                resumed = entry.at
            elif event.type == "answer_accepted" and event.task in due:
                if (late := entry.at - due[event.task]) < 0:
                    yield f"a timer was early: {event.task}"
                if self.lateness and min(late, entry.at - resumed) > self.lateness:
                    yield f"a timer was {late:.1f} s late: {event.task}"

    def of_events(self):
        world, received, timeouts = self.callers.outside.world, Counter(), defaultdict(list)
        for trace in self.callers.traces.values():
            opened = {}
            for event in (entry.event for entry in trace):
                if event.type == "wait_opened" and event.waiting.kind == "event":
                    opened[event.waiting.task] = event.waiting
                elif event.type in ("stop_requested", "task_failed"):
                    opened.clear()  # Any of them may now be given up before its time.
                elif event.type == "event_received":
                    received[event.data] += 1
                elif event.type == "event_missed" and (waiting := opened.get(event.task)):
                    timeouts[waiting.key].append(waiting.expires - EPOCH)
        stored = world.ask_redis("KEYS", "callsheet:{simulated:0}:event:*")
        kept = [json.loads(world.ask_redis("HGET", key, "message")[64:])["data"] for key in stored]
        over = all(run.status in ENDED for run in self.callers.runs)
        for number, sent in self.callers.sent.items():
            found, wanted = received[number] + kept.count(number), sent.reply.waits or 1
            if found > wanted:
                yield f"an event was delivered twice: {number}"
            if found < wanted and over:
                yield f"an event was lost: {number} reached {found} of {wanted}"
            if number in kept and any(sent.at + world.skew < at for at in timeouts[sent.key]):
                yield f"a wait timed out while its event was kept: {number}"
