"""The ledger of a run's and its conversation's writes, which says whether a call is a repeat."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from callsheet.base.errors import Problem
from callsheet.base.exact import equal
from callsheet.base.excerpts import quotes
from callsheet.base.values import JsonObject, dumps, shorten, texts_in
from callsheet.contracts.events import CallRefused, CallRepeated
from callsheet.contracts.subjects import Subject, id_parts, name_words
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.codes import DUPLICATE, OUTCOME_UNKNOWN, UNCLEAR_REPEAT
from callsheet.engine.policy.calls.arguments import as_judged
from callsheet.engine.policy.conversation import thread, withdrawal
from callsheet.engine.policy.history.records import all_said
from callsheet.engine.policy.writes import once
from callsheet.engine.policy.writes.similarity import opposite, overlap, respelt, tokens
from callsheet.engine.policy.writes.step_writes import listed_twice
from callsheet.engine.state import State

if TYPE_CHECKING:
    from callsheet.engine.nodes.task import Task
    from callsheet.engine.nodes.tool import Call

_SMALL_NUMBER = re.compile(r"\b(\w+) #?(\d{1,3})\b")


@dataclass(frozen=True)
class AskAgain:
    """The write was made before the user's latest message, so they are asked."""


Verdict = CallRepeated | CallRefused | AskAgain | None


class Ledger:
    """The ledger as it bears on one proposed call."""

    def __init__(self, state: State, task: Task, call: Call, spec: ToolSpec, args: JsonObject):
        self._state, self._task, self._call, self._spec, self._args = state, task, call, spec, args
        self._action = spec.profile.action

    @cached_property
    def _entries(self) -> list[Call]:
        return self._in_order([*self._state.writes.earlier, *self._state.writes.changes])

    def _in_order(self, calls: list[Call]) -> list[Call]:
        """What another turn wrote while this run waited comes after what the run had written."""
        return (
            sorted(calls, key=lambda c: c.attempt.closed_at) if self._state.writes.later else calls
        )

    @cached_property
    def _own(self) -> list[Call]:
        return [each for each in self._entries if each.tool == self._spec.name]

    @cached_property
    def _subject(self) -> Subject:
        return self._spec.profile.subject(self._args)

    def _alike(self) -> list[Call]:
        """The run's writes that this could repeat. A step can repeat only a model's."""
        key = self._subject.key
        return self._standing(key if self._task.body.agent else (key, None))

    def _standing(self, key: Hashable) -> list[Call]:
        alike = self._state.writes.alike.get((self._spec.name, key), [])
        undone = self._state.nodes.undos.calls
        return [each for each in alike if each.id not in undone] if undone else alike

    def doubt_of_a_step(self) -> str | None:
        """Why a person has to say whether a step's write is meant."""
        if self._task.body.agent or self._spec.once_per:
            return None
        if any(map(self._repeats, self._alike())):
            return "it may repeat what a model has done"
        same = self._standing(self._subject.exact) if self._state.usage.model_calls else []
        if listed_twice(self._state, self._task, same):
            return "a model's list has the same write twice"
        return None

    def verdict(self) -> Verdict:
        """None if the call is new, or changes something back."""
        writes, tool = self._state.writes, self._spec.name
        alike = self._alike() if self._task.body.agent else []
        near = [each for each in (*writes.earlier, *writes.unknown, *alike) if each.tool == tool]
        near = self._in_order(near)
        for each in near:
            if each.phase == "unknown" and self._may_redo(each):
                message = "This may have been done, so it is not run again."
                return self._refusal(OUTCOME_UNKNOWN, message)
            if each.phase == "pending" and self._repeats(each):
                message = "An earlier turn is waiting for a person to decide on this same call."
                return self._refusal(UNCLEAR_REPEAT, message)
        done = [c for c in reversed(near) if c.phase == "returned" and self._repeats(c)]
        if not done:
            return None
        earlier = next((each for each in done if self._of(each) == self._subject), done[0])
        since = self._entries[self._entries.index(earlier) + 1 :]
        since = [each for each in since if each.phase in ("returned", "unknown")]
        if self._changes_back(since) or self._has_news(earlier):
            return None
        if self._spec.once_per and (not earlier.id or self._is_anothers(earlier)):
            return None  # Its key refuses it, in a way that an outcome can rest on.
        if self._heard_since(earlier) and not (self._spec.once_per or self._was_declined()):
            return None if self._action == "read" else AskAgain()
        if not earlier.id:
            reworded = self._is_reworded(earlier)
            return self._unclear(earlier) if reworded else self._refusal(DUPLICATE, _done(earlier))
        return self._held_back(earlier, since)

    def after_an_edit(self) -> AskAgain | None:
        """No tool is exempt here: the user has sent a message again, and not asked for more."""
        if not _acts(self._call) or self._spec.once_per:
            return None
        made = (c for c in self._state.writes.replaced if c.tool == self._spec.name)
        again = any(c.phase in ("returned", "unknown") and self._same_thing(c) for c in made)
        return AskAgain() if again else None

    def escalation(self) -> str | None:
        """Why a call needs the approval that its `approval_when` would spare it."""
        spec, writes = self._spec, self._state.writes
        rejected = writes.rejected.get(spec.name, [])
        if self._task.body.agent or not self._subject.ids:
            own = self._own
        else:  # A step's ids are not made up, so each of many items need not look at all others.
            own = [each for each in writes.earlier if each.tool == spec.name]
            own += writes.alike.get((spec.name, self._subject.first_id), ())
            rejected = [*filter(self._same_thing, rejected)]
        if rejected or any(each.phase == "rejected" for each in own):
            return "a person has rejected an earlier call of this tool"
        divisible = self._subject.amounts or any(isinstance(v, list) for v in self._args.values())
        if not (divisible and (self._subject.target or self._subject.money)):
            return None
        gone = [
            x.write.args for x in withdrawal.superseded(self._state, self._task, spec, self._args)
        ]
        for each in (c for c in own if not (c.phase == "pending" and c.args in gone)):
            second = each.phase != "asked" and self._same_thing(each)
            if second and not once.same_key(spec, self._args, each.args):  # Its key would refuse.
                return "this tool has already been called for the same record"
        return None

    def overtaken(self) -> CallRefused | None:
        """While the call waited, a later turn or another branch may have made it."""
        writes, judged_at = self._state.writes, self._call.permit.judged_at
        since = takewhile(lambda each: each.attempt.closed_at > judged_at, reversed(self._alike()))
        later = (
            c
            for c in (*writes.later, *since)
            if c.tool == self._spec.name and c.phase in ("returned", "unknown")
        )
        made = next(filter(self._repeats, later), None)
        return self._refusal(DUPLICATE, _done(made)) if made else None

    def _of(self, call: Call) -> Subject:
        return call.subject(self._spec)

    def _is_identical(self, other: Call) -> bool:
        """42.5 is "42.50", and a default that is spelt out is no difference."""
        return equal(as_judged(self._spec, self._args), as_judged(self._spec, other.args))

    def _same_thing(self, other: Call) -> bool:
        theirs = self._of(other)
        return self._subject.same_thing(theirs) or self._same_target(theirs)

    def _may_redo(self, unknown: Call) -> bool:
        mine, theirs = self._subject, self._of(unknown)
        if self._is_identical(unknown) or self._action == "read":
            return self._is_identical(unknown)
        if self._spec.assumed and not mine.target and mine.amounts != theirs.amounts:
            return False
        if mine.ids or mine.money or self._action == "send":
            return self._same_thing(unknown)
        return bool(mine.target and mine.target == theirs.target) or overlap(mine, theirs)

    def _repeats(self, other: Call) -> bool:
        """Whether it has the same arguments, or differs only in what the model made up."""
        spec, mine, theirs = self._spec, self._subject, self._of(other)
        if mine.amounts != theirs.amounts or not self._same_target(theirs):
            return False
        if self._is_identical(other):
            return True
        if spec.assumed or spec.once_per or self._action == "read":
            return False
        if self._action == "set":  # Its value counts as it is spelt, and its target does not.
            target = dict.fromkeys(list(mine.target)[:1])
            return len(self._args) > 1 and equal(self._args | target, other.args | target)
        if self._has_its_title(theirs):
            return True
        if self._differs_in_substance(theirs):
            return False
        if spec.profile.edits_files and self._action == "other" and not mine.money:
            return mine == theirs
        if mine == theirs or mine.target or mine.money or self._action == "send":
            return True
        return self._action == "create" and overlap(mine, theirs)

    def _has_its_title(self, theirs: Subject) -> bool:
        return self._action == "create" and "" != self._subject.title == theirs.title

    def _same_target(self, theirs: Subject) -> bool:
        """A payment is not made new by a reference that the model made up, or left out."""
        mine, other = self._subject.target, theirs.target
        if mine == other or not self._subject.money:
            return mine == other
        if not self._subject.ids:
            return self._subject.same_thing(theirs)
        if pairs := respelt(mine, other):
            return not any(map(self._are_two, pairs))
        differing = [name for name in mine if name in other and mine[name] != other[name]]
        shared = [v for name in mine if mine[name] == other.get(name) for v in mine[name]]
        if not (shared and differing):
            return bool(shared) or not (mine and other)
        made_up = all(not self._given(mine[name] + other[name]) for name in differing)
        return made_up and any(self._given([each]) for each in shared)

    def _are_two(self, ids: tuple[str, str]) -> bool:
        """Unless both were given, "acc 1001" is ACC-1001. Its number alone always is."""
        return len({id_parts(each)[0] for each in ids}) == 1 and self._given([*ids])

    def _differs_in_substance(self, theirs: Subject) -> bool:
        mine = self._subject
        if mine.choices != theirs.choices and not mine.money:
            return True
        own, other = ((each.choices | each.labels | each.prose) for each in (mine, theirs))
        for name in own.keys() & other.keys():
            left, right = (" ".join(each[name]).casefold() for each in (own, other))
            if left not in right and right not in left and self._given(own[name] + other[name]):
                return True
        named = [self._ids_in_words(each) for each in (mine, theirs)]
        return all(
            any(self._given([each]) for each in one - two) for one, two in (named, named[::-1])
        )

    def _ids_in_words(self, subject: Subject) -> set[str]:
        """Small numbers are everywhere, so a payment's "part 2" counts only if parts were named."""
        found = {each for each in tokens(subject) if re.search(r"[\d@]", each)}
        if not subject.money:
            return found
        labelled = _SMALL_NUMBER.findall(" ".join(texts_in(subject.texts)).casefold())
        meant = {n for word, n in labelled[:10] if re.search(rf"\b{word}s? #?\d", self._sources)}
        return {each for each in found if each in meant or not (each.isdigit() and len(each) < 4)}

    @cached_property
    def _sources(self) -> str:
        """What the model was given. A write's result may only echo what the model made up."""
        state = self._state
        told = [each.result for each in state.calls if each.succeeded and not _acts(each)]
        tools, span = state.definition.tools, thread.span_of(state)
        earlier = (call for each in thread.view_of(state).back(span, 0) for call in each.calls)
        told += [c.result for c in earlier if c.tool in tools and tools[c.tool].effect == "read"]
        told += [each.accepted.output for each in self._task.scope.tasks if each.accepted]
        told.append(self._task.scope.input or {})
        asked = [
            self._task.spec.contract.description,
            self._task.given.item,
            self._task.given.brief,
        ]
        return "\n".join(texts_in([all_said(state), state.input, asked, told])).casefold()

    def _given(self, values: list[str]) -> bool:
        return all(quotes(self._sources, each.casefold().strip(" .!")) for each in values)

    def _changes_back(self, since: list[Call]) -> bool:
        if self._spec.once_per or (self._subject.money and self._action != "set"):
            return False
        reruns = self._action == "rerun" or (self._action == "read" and not self._spec.assumed)
        for each in since:
            if not (spec := each.spec):
                continue
            theirs = each.subject(spec)
            related = self._subject.shares_an_id(theirs) or not self._subject.ids
            if self._action == "set" and related and self._may_overwrite(spec, theirs):
                return True
            if reruns and _acts(each) and spec.profile.action != "send":
                return True
            if opposite(self._spec, spec) and self._subject.same_thing(theirs):
                return True
        return False

    def _may_overwrite(self, other: ToolSpec, theirs: Subject) -> bool:
        """Whether a call of `other` can have changed what this tool sets. Most change a status."""
        if other.name == self._spec.name:
            return True
        if theirs.money or other.profile.action in ("read", "send"):
            return False
        mine = {w for name in (self._spec.name, *self._args) for w in name_words(name)}
        broad = self._spec.profile.edits_files or not mine.isdisjoint(("status", "state"))
        return (
            broad
            or other.profile.action == "set"
            or self._spec.profile.words[-1]
            in (set(other.profile.words) - {self._spec.profile.stem(n) for n in self._subject.ids})
        )

    def _has_news(self, earlier: Call) -> bool:
        """Other words are a new write after a new result, message or task. Not so a payment."""
        mine, theirs, said = self._subject, self._of(earlier), all_said(self._state)
        if mine.money or mine == theirs or self._has_its_title(theirs) or self._was_declined():
            return False
        if not earlier.id:  # A message that is sent again brings no news.
            return said[-2:-1] != said[-1:]
        if self._heard_since(earlier) or self._is_anothers(earlier):
            return True
        seen = set()
        for each in self._task.payer.calls.below:
            if each.phase == "returned" and each.spec and not each.renews:
                tells = each.tool != self._spec.name and each.spec.profile.action != "send"
                if (
                    tells
                    and earlier.attempt.closed_at < each.attempt.closed_at
                    and each.fingerprint not in seen
                ):
                    return True
                seen.add(each.fingerprint)
        return False

    def _heard_since(self, earlier: Call) -> bool:
        return not earlier.id or any(
            at > earlier.attempt.closed_at for at in self._state.memory.answers
        )

    def _is_anothers(self, earlier: Call) -> bool:
        return self._state.tasks[earlier.task].payer is not self._task.payer

    def _was_declined(self) -> bool:
        """Whether the user has declined this repeat, and has said nothing since."""
        spoke_at = max(self._state.memory.answers, default=0)
        asked = (c for c in self._state.calls if c.permit.again and c.tool == self._spec.name)
        declined = (c for c in asked if c.phase == "refused")
        return any(c.permit.consent.decided_at >= spoke_at and self._repeats(c) for c in declined)

    def _held_back(self, earlier: Call, since: list[Call]) -> CallRepeated | CallRefused:
        if any(self._doubts(earlier, since)):
            return self._unclear(earlier)
        if self._is_identical(earlier) and not any(each.writes for each in since):
            return CallRepeated(call=self._call.id, first=earlier.id)
        return self._refusal(DUPLICATE, _done(earlier))

    def _unclear(self, earlier: Call) -> CallRefused:
        message = f"Not run, since it may repeat an earlier call. {_done(earlier)}"
        return self._refusal(UNCLEAR_REPEAT, f"{message} Do not report this one as done.")

    def _is_reworded(self, earlier: Call) -> bool:
        """Apart from a payment, and a message to the same person, other words may be other work."""
        mine = self._subject
        same_message = self._action == "send" and mine.target
        return not (mine.money or same_message) and mine != self._of(earlier)

    def _doubts(self, earlier: Call, since: list[Call]) -> Iterator[bool]:
        """Each way in which the call might be meant as a second write."""
        mine, payer = self._subject, self._task.payer
        theirs = set(self._state.tasks[earlier.task].lineage())
        yield any(each.assignment.kind == "item" and each not in theirs for each in payer.lineage())
        yield self._spec.name in payer.spec.contract.tied_tools and self._is_anothers(earlier)
        yield self._is_reworded(earlier)
        yield not self._spec.once_per and self._speaks_of_other_things(self._of(earlier))
        if self._spec.once_per or self._action in ("send", "read"):
            return
        for each in since:
            if each.tool == self._spec.name:
                yield self._action == "set" or self._same_thing(each)
            elif each.spec and _acts(each) and each.spec.profile.action != "send":
                yield not mine.money and mine.shares_an_id(each.subject(each.spec))

    def _speaks_of_other_things(self, theirs: Subject) -> bool:
        """As "parking" and "breakfast" do, if the user named both. So might a rewording."""
        if not self._subject.ids and self._subject.target != theirs.target:
            return True
        if self._subject.texts == theirs.texts:
            return False
        left, right = (
            {word for word in tokens(each) if len(word) > 3 and self._given([word])}
            for each in (self._subject, theirs)
        )
        return bool(left - right and right - left)

    def _refusal(self, code: str, message: str) -> CallRefused:
        line = 'effect="read"' if self._action == "read" else "repeatable=True"
        if self._subject.money:
            line += ", or, more safely, an id argument that tells such calls apart"
        return CallRefused(
            call=self._call.id,
            problem=Problem(code=code, message=message),
            detail=f"If such a call of {self._spec.name} should run, give the tool: {line}",
        )


def _done(earlier: Call) -> str:
    result = shorten(dumps(earlier.result))
    asked = f" Its arguments were {shorten(dumps(earlier.args), 400)}." if earlier.id else ""
    return f"This was already done, with the result {result}.{asked}"


def _acts(call: Call) -> bool:
    return call.acts and not call.only_looks
