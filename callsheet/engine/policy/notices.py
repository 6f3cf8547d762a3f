"""The runtime's own sentences to a user, in English or, if that is what they write, in Chinese."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from callsheet.base.excerpts import quotes
from callsheet.base.screening import fenced
from callsheet.base.values import JsonObject
from callsheet.contracts.chat.conversations import Language
from callsheet.contracts.runs import Run, Waiting
from callsheet.contracts.subjects import Subject
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.codes import ALREADY_DONE, OUTCOME_UNKNOWN, TOOL_DOWN
from callsheet.engine.policy.masking import masked_for
from callsheet.engine.state import State
from callsheet.engine.text import named

if TYPE_CHECKING:
    from callsheet.engine.nodes.tool import Call

CONFIRM = "Please confirm: {}."
AGAIN = "This has already been done before, so this one would be in addition."
ANOTHER = "This has already been done{}, and that still stands. This would be a second one."
REPLACES = "This replaces your earlier request{}, which is still waiting for staff."
BESIDE = "This is in addition to your earlier request{}, which is still waiting for staff."
PLAINLY = 'To confirm, reply with just "yes".'
ADDS = "This is in addition to the earlier one, which still stands."
ALL = "A yes confirms all of these."
NOTHING_NEW = "That was done earlier. Nothing new has been done."
_OTHER_YES = 'To confirm this one too, reply "{}".'
_YES_WORDS = {"en": ("confirm", "yes"), "zh": ("确认", "是")}
FOR_STAFF = "This is waiting for a member of staff."
FOR_LATER = "This is not finished yet, and will go on by itself."
_BUTTONS = {"approve": "Confirmed.", "reject": "Declined."}
_FAILED = "Sorry, this could not be finished."
_CANCELLED = "This was cancelled."
_DONE = "This was done, and stands: {}."
_IN_DOUBT = "This may have been done: {}."
_NOT_DONE = "This was not done: {}."
_EARLIER = "This was done earlier: {}."
_NOT_NAMED = "not one that you named"
# For the refusals after which "not done" would be false, or may be.
_NOT_AGAIN = {
    ALREADY_DONE: "This had already been done, so it was not done again: {}.",
    OUTCOME_UNKNOWN: "An earlier request may have done this, so it was not tried again: {}.",
}
_NOTHING = "No action was taken on this request."
_NOTHING_ELSE = "Nothing else was done."
_DOWN = "Part of this service is not available at the moment."
_CHINESE = {
    ADDS: "本次是另外办理，之前的操作仍然有效。",
    ALL: "确认后将办理以上全部事项。",
    NOTHING_NEW: "该操作是之前办理的，本次没有办理新的操作。",
    _OTHER_YES: "如需同时确认本项，请回复“{}”。",
    _NOT_DONE: "以下操作未办理：{}。",
    _EARLIER: "以下操作之前已办理：{}。",
    _NOT_NAMED: "不是您提供的编号",
    _NOT_AGAIN[ALREADY_DONE]: "以下操作之前已办理，因此没有再次办理：{}。",
    _NOT_AGAIN[OUTCOME_UNKNOWN]: "以下操作之前可能已办理，因此没有再次尝试：{}。",
    _NOTHING: "本次请求未办理任何操作。",
    _NOTHING_ELSE: "没有办理其他操作。",
    _DOWN: "部分服务暂时不可用。",
    CONFIRM: "请确认：{}。",
    AGAIN: "此操作已办理过，确认后将再办理一次。",
    ANOTHER: "此操作已办理过{}，且仍然有效。本次将另外再办理一次。",
    REPLACES: "本次将取代您之前的申请{}，该申请仍在等待工作人员处理。",
    BESIDE: "本次是另一项申请，您之前的申请{}仍在等待工作人员处理。",
    PLAINLY: "如需确认，请只回复“是”。",
    FOR_STAFF: "此事项正在等待工作人员处理。",
    FOR_LATER: "此事项尚未完成，稍后会自动继续。",
    _BUTTONS["approve"]: "已确认。",
    _BUTTONS["reject"]: "已拒绝。",
    _FAILED: "抱歉，此事项未能完成。",
    _CANCELLED: "此事项已取消。",
    _DONE: "以下操作已完成，仍然有效：{}。",
    _IN_DOUBT: "以下操作可能已完成：{}。",
}
WAITS = (FOR_STAFF, FOR_LATER, _CHINESE[FOR_STAFF], _CHINESE[FOR_LATER])
STOPPED = ("failed", "cancelled")
_HAN = re.compile("[\u4e00-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_SAMPLE_CHARS = 500
_LISTED = 10


def translated(sentence: str, into: Language) -> str:
    return _CHINESE.get(sentence, sentence) if into == "zh" else sentence


def language_in(latest_first: Iterable[str]) -> Language | None:
    """Of the first message that is more than an "ok", a number or an address."""
    for text in (each[:_SAMPLE_CHARS] for each in latest_first):
        words = sum(each.isascii() and each.strip(",.!?").isalpha() for each in text.split())
        if len(_HAN.findall(text)) > max(words, 1):
            return "en" if _KANA.search(text) else "zh"
        if words > 2:
            return "en"
    return None


def language_of(state: State) -> Language:
    before = [each.text for each in state.accepted.history if each.role == "user"]
    recalled = state.memory.conversation
    return language_in(reversed([*before, *state.said])) or (recalled and recalled.language) or "en"


def waiting_text(waiting: Waiting, into: Language) -> str:
    """What staff are asked is not for a customer to read."""
    if waiting.for_the_user:
        return waiting.message
    return translated(FOR_STAFF if waiting.for_a_person else FOR_LATER, into)


def button_text(decision: str, into: Language) -> str:
    return translated(_BUTTONS[decision], into)


def listed(args: JsonObject) -> str:
    return _bracketed({name: fenced(value) for name, value in args.items()})


def _bracketed(values: dict[str, str]) -> str:
    told = [f"{name.replace('_', ' ')}: {value}" for name, value in values.items()]
    return f" ({', '.join(told)})" if told else ""


def other_yeses(into: Language) -> list[str]:
    return [translated(_OTHER_YES, into).format(each) for each in _YES_WORDS[into]]


def other_yes(spent: str, into: Language) -> str:
    """Asks for a yes in other words than those."""
    return other_yeses(into)[spent == _YES_WORDS[into][0]]


def receipt(state: State, calls: list[Call]) -> str:
    """For writes that the user has confirmed, and so has seen the ids of."""
    if not calls:
        return ""
    into = language_of(state)
    return _sentence(_DONE, list(map(_Describer(state, into).call, calls)), into)


def done_earlier(state: State, writes: list[tuple[ToolSpec, JsonObject]], in_doubt: bool) -> str:
    if not writes:
        return ""
    describer = _Describer(state, into := language_of(state))
    names = [describer.write(spec.name, args, spec.confirm is True) for spec, args in writes]
    return _sentence(_IN_DOUBT if in_doubt else _EARLIER, names, into)


def before_staff(state: State, into: Language) -> list[str]:
    """A user who is told only to wait would take it that nothing has happened, and ask again."""
    undone, told, describer = state.nodes.undos.calls, [], _Describer(state, into)
    made = [c for c in state.writes.changes if c.permit.consent.agreed and c.id not in undone]
    doubted = [c for c in state.calls if c.phase == "in_doubt" and c.acts and not c.only_looks]
    for sentence, calls in ((_DONE, [c for c in made if c.succeeded]), (_IN_DOUBT, doubted)):
        told += [_sentence(sentence, list(map(describer.call, calls)), into)] if calls else []
    return told


def stopped(state: State, status: str) -> str:
    """In place of a stopped run's reason, which is for its developer and may quote a correction."""
    into = language_of(state)
    first = translated(_CANCELLED if status == "cancelled" else _FAILED, into)
    return " ".join([first, *_writes(state, into)])


def fell_short(state: State, run: Run) -> str:
    """In place of a degraded run's reason: what the records show, whatever its answer says."""
    into, code = language_of(state), run.reason and run.reason.code
    told, describer = _writes(state, into), _Describer(state, into)
    doubted = [(each.tool, each.args) for each in run.unknown_effects]
    missing: dict[str, dict[str, None]] = {}
    for each in (each for each in run.not_done if (each.tool, each.args) not in doubted):
        sentence = _NOT_AGAIN.get(each.reason.code, _NOT_DONE)
        missing.setdefault(sentence, {})[describer.attempt(each.tool, each.args)] = None
    if missing:
        told += (_sentence(sentence, list(names), into) for sentence, names in missing.items())
    elif code == TOOL_DOWN:
        told.append(translated(_DOWN, into))
    else:
        told.append(translated(_NOTHING_ELSE if told else _NOTHING, into))
    return " ".join(told)


def _writes(state: State, into: Language) -> list[str]:
    undone, told, describer = state.nodes.undos.calls, [], _Describer(state, into)
    made = [c for c in state.writes.changes if not (c.only_looks or c.id in undone)]
    for phase, sentence in (("returned", _DONE), ("unknown", _IN_DOUBT)):
        if names := [describer.call(each) for each in made if each.phase == phase]:
            told.append(_sentence(sentence, names, into))
    return told


class _Describer:
    """Words a write by its tool, its record and its amounts.

    An id that the user has neither written nor confirmed may be someone else's, so it is not
    shown. They are told so, or they would take the write to be about the one that they named.
    """

    def __init__(self, state: State, into: Language) -> None:
        self._state, self._into = state, into
        self._recalled = state.memory.conversation

    @cached_property
    def _said(self) -> str:
        before = [each.text for each in self._state.accepted.history if each.role == "user"]
        return "\n".join([*before, *self._state.said]).casefold()

    @cached_property
    def _named(self) -> set[str]:
        return {*named.digests([self._said]), *(self._recalled.named if self._recalled else ())}

    def call(self, call: Call) -> str:
        return self.write(call.tool, call.args, confirmed=bool(call.permit.consent.agreed))

    def write(self, tool: str, args: JsonObject, confirmed: bool) -> str:
        spec = self._state.definition.tools.get(tool)
        about = spec.profile.subject(args) if spec else Subject()
        record = spec.profile.record(args) if spec else {}
        told = {}
        nested = {name: ", ".join(values) for name, values in record.items() if name not in args}
        for name, value in (nested | args).items():
            if name in about.amounts or (confirmed and name in about.ids):
                told[name] = fenced(value)
            elif name in record and all(map(self._is_named, record[name])):
                told[name] = fenced(masked_for(self._state, value))
            elif name == next(iter(record), None) and about.ids and self._is_other(record[name]):
                told[name] = translated(_NOT_NAMED, self._into)
        return tool.replace("_", " ") + _bracketed(told)

    def attempt(self, tool: str, args: JsonObject) -> str:
        """A write that was not made, or not again. Its amounts need not be those that stand."""
        spec = self._state.definition.tools.get(tool)
        amounts = spec.profile.subject(args).amounts if spec else {}
        return self.write(tool, {k: v for k, v in args.items() if k not in amounts}, False)

    def _is_named(self, value: str) -> bool:
        if named.looks_like_an_id(value):
            return named.is_among(value, self._named) or quotes(self._said, value)
        return quotes(self._said, value)

    def _is_other(self, values: list[str]) -> bool:
        """Of earlier turns only the ids are known. A user who gave none expects no other."""
        if all(map(named.looks_like_an_id, values)):
            return bool(self._named)
        return not (self._recalled and self._recalled.span.until)


def _sentence(sentence: str, names: list[str], into: Language) -> str:
    names = [*names[:_LISTED], "…"] if names[_LISTED:] else names
    return translated(sentence, into).format(", ".join(names))
