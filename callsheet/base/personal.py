"""Output: finding personal data, to swap it for placeholders or to mask it."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import AfterValidator, BeforeValidator

from callsheet.base.values import Frozen, Json, as_text, digest, map_leaves

Kind = Literal["email", "national_id", "card", "phone"]

# `\b` would not match beside a Chinese character, so the edges are spelt out.
_EMAIL = re.compile(
    r"(?<![\w.+%-])[\w.+%-]{1,64}@(?:[a-z0-9-]{1,63}\.){1,8}[a-z]{2,24}", re.A | re.I
)
_NATIONAL_ID = re.compile(r"(?<![\dA-Z-])(?:\d{17}[\dXx]|\d{3}-\d\d-\d{4})(?![\d-])")
_CARD = re.compile(
    r"(?<![\dA-Z])(?=[2-6])(?:\d{13,19}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\d)"
)
_DIGITS = re.compile(r"\d(?:\D{0,2}\d){6}")
_CJK = re.compile("[\u3000-\u9fff\uff0c\uff1a\uff1b]")
_PLACEHOLDER = re.compile(rf"\[(?:{'|'.join(get_args(Kind))}):[0-9a-f]{{8}}\]")


def _region(code: str) -> str:
    import phonenumbers

    if code.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError(f"'{code}' is not a country. Use a code such as US or CN.")
    return code.upper()


class PersonalData(Frozen):
    """`regions` are the countries whose phone numbers are also found without their prefix."""

    kinds: list[Kind] = list(get_args(Kind))
    regions: list[Annotated[str, AfterValidator(_region)]] = ["US", "GB", "CN"]

    @classmethod
    def covering(cls, settings: list["PersonalData"]) -> "PersonalData | None":
        kinds = sorted({kind for each in settings for kind in each.kinds})
        regions = sorted({region for each in settings for region in each.regions})
        return cls(kinds=kinds, regions=regions) if settings else None

    def covers(self, other: "PersonalData") -> bool:
        return set(other.kinds) <= set(self.kinds) and set(other.regions) <= set(self.regions)


PersonalDataSetting = Annotated[
    PersonalData | None,
    BeforeValidator(lambda value: {} if value is True else None if value is False else value),
]


class _Span(NamedTuple):
    start: int
    end: int
    kind: Kind


def _is_card(text: str) -> bool:
    digits = [int(each) for each in reversed(text) if each.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


def _is_national_id(text: str) -> bool:
    """A US social security number, or a Chinese resident's number with its check digit."""
    values = [10 if each in "Xx" else int(each) for each in reversed(text.replace("-", ""))]
    return "-" in text or sum(value * 2**place for place, value in enumerate(values)) % 11 == 1


def _candidates(text: str, regions: list[str]) -> Iterator[_Span]:
    if "@" in text:
        yield from (_Span(*found.span(), "email") for found in _EMAIL.finditer(text))
    if not _DIGITS.search(text):
        return
    import phonenumbers

    for found in _NATIONAL_ID.finditer(text):
        yield from [_Span(*found.span(), "national_id")] * _is_national_id(found[0])
    for found in _CARD.finditer(text):
        yield from [_Span(*found.span(), "card")] * _is_card(found[0])
    # The matcher reads what follows a Chinese comma as an extension.
    parted = _CJK.sub("\n", text)
    for region in regions or ["ZZ"]:
        for phone in phonenumbers.PhoneNumberMatcher(parted, region, max_tries=len(text)):
            in_an_id = re.search(r"[A-Za-z]-$", text[max(0, phone.start - 2) : phone.start])
            yield from [_Span(phone.start, phone.end, "phone")] * (not in_an_id)


Spare = Callable[[Kind, str], bool]
"""Whether what was found only looks like its kind."""


def _replaced(
    value: Json, setting: PersonalData, by: Callable[[Kind, Json], str], spare: Spare | None = None
) -> Json:
    def replace(leaf: Json) -> Json:
        if not isinstance(leaf, str | int):
            return leaf
        text, pieces, at = as_text(leaf), [], 0
        found = (each for each in _candidates(text, setting.regions) if each.kind in setting.kinds)
        for start, end, kind in sorted(found, key=lambda span: (span.start, -span.end)):
            if spare and spare(kind, text[start:end]):
                continue
            if start >= at:
                whole = (start, end) == (0, len(text))
                pieces += [text[at:start], by(kind, leaf if whole else text[start:end])]
            at = max(at, end)
        return "".join([*pieces, text[at:]]) if pieces else leaf

    return map_leaves(value, replace)


def masked(value: Json, setting: PersonalData | None, spare: Spare | None = None) -> Json:
    """With just enough left for its owner to know it."""

    def mask(kind: Kind, found: Json) -> str:
        text = as_text(found)
        return f"{text[0]}***@{text.partition('@')[2]}" if kind == "email" else f"***{text[-4:]}"

    return _replaced(value, setting, mask, spare) if setting else value


class Pseudonymizer:
    """Placeholders for a run or a conversation. A value keeps its own, so prompts stay stable."""

    def __init__(self, setting: PersonalData, salt: str) -> None:
        self._setting, self._salt = setting, salt
        self._real: dict[str, Json] = {}

    def _placeholder(self, kind: Kind, found: Json) -> str:
        placeholder = f"[{kind}:{digest(self._salt, found)[:8]}]"
        self._real[placeholder] = found
        return placeholder

    def learn(self, other: "Pseudonymizer") -> None:
        self._real |= other._real

    def hide(self, value: Json) -> Json:
        return _replaced(value, self._setting, self._placeholder)

    def restore(self, value: Json) -> Json:
        def restored(leaf: Json) -> Json:
            if not isinstance(leaf, str):
                return leaf
            if leaf in self._real:
                return self._real[leaf]
            return _PLACEHOLDER.sub(lambda m: as_text(self._real.get(m[0], m[0])), leaf)

        return map_leaves(value, restored)
