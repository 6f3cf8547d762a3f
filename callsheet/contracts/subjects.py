"""What a call is about, told from its tool's name and its arguments' names, types and shapes.

Nothing here makes a rule. It only says which calls are about one thing, and where it cannot tell,
the ledger holds the call back and says so.
"""

import posixpath
import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from callsheet.base.schemas import with_defaults
from callsheet.base.values import Json, JsonObject, as_text

Action = Literal["read", "set", "send", "create", "rerun", "other"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VERBS: dict[Action, frozenset[str]] = {
    "read": _words(
        "get search find list lookup look read fetch query check show view describe browse scrape "
        "count calculate compute retrieve inspect test tests"
    ),
    "set": _words(
        "set update change modify edit put patch replace rename move assign reassign reschedule "
        "mark switch select configure"
    ),
    "send": _words("send email mail notify message sms post publish tweet alert reply escalate"),
    "create": _words("create open submit raise book place schedule"),
    "rerun": _words("restart reboot reload refresh rebuild build compile sync deploy redeploy"),
    "other": _words("add remove delete cancel issue pay charge transfer append insert"),
}
_ONLY_VERBS = _words("send sender notify publish create submit")  # Unlike "email" or "book".
_MESSAGES = _words(
    "email mail notify notification notice message sms tweet alert reply escalate receipt reminder "
    "confirmation"
)
_LOOKS = _VERBS["read"] | _words("calculator convert converter estimate quote analyze validate")
_PAYS = _words(
    "refund pay payment payout charge transfer credit debit reimburse withdraw deposit wire tip "
    "compensate compensation remit disburse"
)
# Money that moves with each call, as against a price or a limit, which a call only sets.
_SUMS = _words("amount cents pence sum total money usd eur gbp dollars euros")
_IDS = _words(
    "id ids uuid sku isbn iban number no ref reference key email emails path file filename url "
    "uri phone account to recipient recipients slug"
)
_ID_SUFFIXES = _words("id ids uuid number no ref reference key")
_REMARKS = _words("reason justification explanation rationale why memo remark remarks")
_PROSE = _words(
    "body text message content subject title description summary note notes comment query q "
    "question prompt details"
)
_CHOICES = _words("status state type kind mode priority env environment region namespace")
_NONCES = _words("idempotency nonce")
_REFERENCES = _words("ref reference key")
_MEANS = _words("payment card method")
_NUMBER = re.compile(r"[+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][+-]?\d{1,3})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.{0,20})?|\d\d?:\d\d(?::\d\d)?")
_ID_SHAPE = re.compile(r"(?=\S{1,200}$)\S*(?:\d|\w[@/.]\w)\S*")
_UUID = re.compile(r"(?:urn:uuid:)?\{?(\w{8})-?(\w{4})-?(\w{4})-?(\w{4})-?(\w{12})\}?", re.A)
_PHONE = re.compile(r"\+?[\d ().-]{7,24}")
_PHONES, _PATHS = _words("phone mobile tel to recipient"), _words("path file filename")
_LABEL_WORDS = 4


@lru_cache(maxsize=4096)
def name_words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())) or ("",)


def spelled(text: str) -> str:
    """One spelling of an identifier, in its own letter case unless it is a UUID."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    found = _UUID.fullmatch(text.lower())
    if found and re.fullmatch(r"[0-9a-f]+", "".join(found.groups())):
        return "-".join(found.groups())
    return text


def folded(value: Json) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return spelled(as_text(int(value) if whole else value)).casefold().removeprefix("#")


def id_parts(text: str) -> tuple[str, str]:
    """The prefix, which people leave out, and the rest: "px 0042" is ("px", "42")."""
    bare = re.sub(r"[\W_]", "", text)
    found = re.fullmatch(r"(\D*)(\d+)", bare)
    return (found[1], found[2].lstrip("0") or "0") if found else ("", bare)


def number_in(value: Json) -> Decimal | None:
    """A number, or a text that is one, such as a `Decimal` in JSON."""
    text = value.strip() if isinstance(value, str) else repr(value)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


@dataclass(slots=True)
class Subject:
    """A call's arguments by kind, each under its dotted name. Lists have no order here."""

    ids: dict[str, list[str]] = field(default_factory=dict)
    amounts: dict[str, list[Decimal | str]] = field(default_factory=dict)  # And dates.
    choices: dict[str, list[str]] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)  # Short texts, such as names.
    prose: dict[str, list[str]] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict, compare=False)  # Why, not what.
    money: bool = False

    @property
    def target(self) -> dict[str, list[str]]:
        """Its identifiers or, if it has none, its first label."""
        return self.ids or dict(list(self.labels.items())[:1])

    @property
    def key(self) -> Hashable:
        """A call can repeat only one with the same key. A payment's reference may be made up."""
        parts = (self.amounts, {} if self.money else self.target)
        return tuple(frozenset((name, *each) for name, each in part.items()) for part in parts)

    @property
    def first_id(self) -> Hashable:
        """A key for what the call is about: its first identifier, if it has any."""
        return "about", *next(iter(self.ids.values()), ())

    @property
    def exact(self) -> Hashable:
        """Two calls that are equal in this differ at most in why they are made."""
        parts = (self.amounts, self.ids, self.choices, self.labels | self.prose)
        return tuple(frozenset((name, *each) for name, each in part.items()) for part in parts)

    @property
    def texts(self) -> dict[str, list[str]]:
        return self.labels | self.prose | self.remarks

    @property
    def title(self) -> str:
        return " ".join(self.prose.get("title", ())).casefold().strip(" .!")

    def same_thing(self, other: "Subject") -> bool:
        """Whatever the amounts, the words, the lines of a list and the means of payment."""
        mine, theirs = self.target, other.target
        shared = [name for name in mine if name in theirs]
        telling = [n for n in shared[1:] if "." not in n and _MEANS.isdisjoint(name_words(n))]
        if not shared:
            return not (mine and theirs)
        if self.money and not self.ids:  # "Ann" may be "Ms Ann Lee".
            left, right = (set(" ".join(each[shared[0]]).split()) for each in (mine, theirs))
            return left <= right or right <= left
        return all(mine[name] == theirs[name] for name in [shared[0], *telling])

    def shares_an_id(self, other: "Subject") -> bool:
        theirs = {value for values in other.target.values() for value in values}
        return any(value in theirs for values in self.target.values() for value in values)


class Profile:
    """What one tool's name and schema say. `keys` are the arguments declared as identifiers."""

    def __init__(self, name: str, about: str, parameters: JsonObject, keys: Sequence[str]) -> None:
        self._keys, self._order = set(keys), list(parameters.get("properties", ()))
        self._parameters = parameters
        self._numeric, self._listed, self.decimals = set[str](), set[str](), set[str]()
        self._learn("", parameters)
        self.words = name_words(name)
        self._pays = not _PAYS.isdisjoint(self.words)
        self.sums = [each for each in self._order if each in self._numeric and self._is_sum(each)]
        self.action = self._action(name_words(about[:40])[0])
        self.edits_files = any(name_words(each)[-1] in _PATHS for each in self._order)
        # In whatever language it is named, a tool that must be told how much may move money.
        self._measures = self._numeric.intersection(parameters.get("required", ()))
        if self.action not in ("other", "create"):
            self._measures = set()

    def _learn(self, name: str, schema: Json) -> None:
        if not isinstance(schema, dict):
            return
        kinds = schema.get("type", ())
        if "number" in kinds or "integer" in kinds:
            self._numeric.add(name)
        if {"number", "string"} <= {
            as_text(s.get("type")) for s in schema.get("anyOf", ()) if isinstance(s, dict)
        }:
            self.decimals.add(name)
        if "enum" in schema or "const" in schema:
            self._listed.add(name)
        for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")):
            self._learn(name, inner)
        for key, inner in schema.get("properties", {}).items():
            self._learn(key, inner)

    @property
    def surely_changes(self) -> bool:
        """Whether its name, or a sum of money that it takes, shows that it is no read."""
        acts = self.sums or not _ONLY_VERBS.isdisjoint(self.words)
        return bool(acts) and self.action != "read" and _LOOKS.isdisjoint(self.words)

    def only_tells(self, subject: Subject) -> bool:
        """Whether a call sends a message, as against a payment or a parcel."""
        text_alone = bool(subject.prose) and not (self._pays or subject.money)
        return self.action == "send" and (text_alone or not _MESSAGES.isdisjoint(self.words))

    def is_numeric(self, name: str) -> bool:
        return name in self._numeric

    def measures(self, path: str) -> bool:
        """Whether a number under this name may be a sum of money."""
        name = path.rpartition(".")[2]
        return self._is_sum(name) or name in self._measures

    def _is_sum(self, name: str) -> bool:
        words = name_words(name)
        return words[-1] not in _IDS and (self._pays or words[-1] in _SUMS or "amount" in words)

    def _action(self, described: str) -> Action:
        arguments = {name_words(each)[-1] for each in self._order}
        if self.words[0] in ("write", "save") and arguments & {*_PATHS, "key"}:
            return "set"
        words = (*self.words, described, described.removesuffix("s"))
        found = ((word, kind) for word in words for kind, verbs in _VERBS.items() if word in verbs)
        verb, action = next(found, ("", "other"))
        joined = not {"and", "or", "in", "out"}.isdisjoint(self.words)
        if action == "read" and (joined or self.sums):
            return "other"
        return "other" if action == "set" and self.sums and verb != "set" else action

    def subject(self, args: JsonObject) -> Subject:
        subject = Subject()
        args = with_defaults(self._parameters, args)
        ordered = {name: args[name] for name in self._order if name in args} | args
        for path, value in _leaves("", ordered):
            self._sort(subject, path, value)
        for values in (*subject.ids.values(), *subject.labels.values()):
            values.sort()
        for amounts in subject.amounts.values():
            amounts.sort(key=lambda each: (isinstance(each, str), each))
        subject.money = subject.money or (self._pays and self.action not in ("read", "set", "send"))
        return subject

    def _sort(self, subject: Subject, path: str, value: Json) -> None:
        name = path.rpartition(".")[2]
        words, text = name_words(name), as_text(value)
        declared, number = name in self._keys, number_in(value)
        counted = not isinstance(value, str) or name in self._numeric or words[-1] in _SUMS
        if not declared and not _NONCES.isdisjoint(words):
            return
        if number is not None and counted and words[-1] not in _IDS:
            if declared and _SUMS.isdisjoint(words):
                subject.ids.setdefault(path, []).append(folded(value))
                return
            subject.amounts.setdefault(path, []).append(number)
            subject.money = subject.money or self.measures(name)
        elif not declared and _REMARKS.intersection(words).difference(self.words):
            subject.remarks.setdefault(path, []).append(text)
        elif isinstance(value, bool):
            subject.choices.setdefault(path, []).append(text)
        elif declared or words[-1] in _IDS:
            subject.ids.setdefault(path, []).append(_identifier(words, folded(value)))
        elif name in self._listed or words[-1] in _CHOICES:
            subject.choices.setdefault(path, []).append(folded(value))
        elif (
            words[-1] in _PROSE | _REMARKS or len(text.split(maxsplit=_LABEL_WORDS)) > _LABEL_WORDS
        ):
            subject.prose.setdefault(path, []).append(text)
        elif _DATE.fullmatch(text):
            subject.amounts.setdefault(path, []).append(text)
        elif text.isascii() and _ID_SHAPE.fullmatch(text.strip()):
            subject.ids.setdefault(path, []).append(folded(value))
        else:
            subject.labels.setdefault(path, []).append(folded(value))

    def record(self, args: JsonObject) -> dict[str, list[str]]:
        """What a payment is for, without what a model could leave out or make up."""
        target, required = self.subject(args).target, self._parameters.get("required", ())
        names = [n for n in target if n in self._keys or name_words(n)[-1] not in _REFERENCES]
        names = names or list(target)
        telling = [n for n in names if n in required and _MEANS.isdisjoint(name_words(n))]
        return {name: target[name] for name in target if name in (*names[:1], *telling)}

    def named(self, args: JsonObject) -> JsonObject:
        """The arguments without their prose."""
        subject = self.subject(args)
        prose = subject.prose.keys() | subject.remarks.keys()
        return {
            f"{at}.{path}": v for at, (path, v) in enumerate(_leaves("", args)) if path not in prose
        }

    def stem(self, name: str) -> str:
        """What an argument names: "order" for `order_id`, `orderNo`, or `id` of `get_order`."""
        words = name_words(name.rpartition(".")[2])
        named = words[:-1] if words[-1] in _ID_SUFFIXES else words
        return "_".join(named or self.words[-1:])


def _identifier(name: tuple[str, ...], text: str) -> str:
    """A phone number is the same with or without its prefix, and a path with or without "./"."""
    if not _PHONES.isdisjoint(name) and _PHONE.fullmatch(text):
        return re.sub(r"\D", "", text)[-9:] if name[-1] not in ("id", "account") else text
    return posixpath.normpath(text) if name[-1] in _PATHS else text


def _leaves(path: str, value: Json) -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}" if path else key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(path, item)
    elif value is not None and value != "":
        yield path, value
