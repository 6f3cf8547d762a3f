"""The ids, amounts and dates in a model's free text that no source gives."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from callsheet.base.values import Json, dumps
from callsheet.engine.text import amounts, dates

MAX_SEARCHES = 32  # For more ids than this, indexing the sources is quicker than searching them.

_DIGIT = re.compile(r"\d")
_CODE_BLOCK = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)", re.M | re.S)
_HYPHENS = re.compile("[\u2010-\u2012]")
_TOKEN = re.compile(r"[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*")
_SEPARATOR = re.compile("[-_]")
_PREFIXED = re.compile(r"((?:[A-Za-z]+[-_]?){1}(?:[A-Za-z]+[-_])*)(\d+(?:[-_]\d+)*)")
_ID_KEY = re.compile(r"(?i)(.*?)[_ -]?(?:ids?|number|no|ref|reference)")
_NOT_AN_ID = re.compile(
    r"(?i:(?:ISO|IEC|IEEE|RFC|SHA|AES|RSA|CVE|CWE|UTF|PEP|FIPS|NIST|ANSI|ECMA|HTTP|COVID|BASE|FY"
    r"|U?INT|FLOAT|MID|PRE|POST|TOP|[QH][1-4])[-_]?\d[\d_-]*|X86[-_]64)"
    r"|\d{4}-\d\d(?:-\d\d(?:T\d+Z?)?)?|\d\d?-\d\d?-\d{4}|(?:19|20)\d\d-(?:19|20)\d\d|\d{1,3}-\d{1,3}"
    r"|\d+(?:-\d+)?(?:-?[a-z]{1,9}|[AP]M|[KMGT]i?B)(?:-[a-z]+)*|\d+x\d+"
    rf"|\d+(?:{amounts.CODES})|(?:{amounts.CODES})\d+"
)
_EXAMPLE = re.compile(r"(?i)(?:\be\.g\.|\bexample|\bsuch as|\b(?:looks?|something) like)\W{0,5}$")
_NUMBER = r"(?:number|no\.?|code|id)"
_REFERENCE = re.compile(
    r"(?i)(?:\b(?:reference|ref\.?|confirmation|receipt|ticket|transaction|id|(?P<named>"
    r"(?:reference|confirmation|receipt|ticket|transaction|tracking|booking|reservation|order|case"
    rf"|refund|payment|invoice|authori[sz]ation) {_NUMBER})|r[eé]f[eé]ren[cz]\w*|riferimento"
    r"|referência|(?:bestätigungs|buchungs|vorgangs)nummer|confirmaci[oó]n|kenmerk)"
    r"|编号|单号|参考号|参照番号|受付番号|確認番号|참조 ?번호|номер (?:возврата|заявки|операции))"
    r"(?: (?:for|of) (?:the|your|this) \w+)?"
    r"(?: (?:is|was|ist|lautet|est|es|é|è)|[是为は는])?[\s:#*`\"'“(]{0,8}$"
)
_COUNTED = re.compile(r"[.,:/]\d| ?%| (?!(?:is|was|has)\b)[a-z]+s\b")


@dataclass(frozen=True)
class Sources:
    """Ids' shapes are learnt from `data`: the input, and tools' arguments and results."""

    data: list[Json]
    other: list[Json]
    now: float
    asked: Callable[[], list[Json]] = list  # More data, which most texts never need.

    @cached_property
    def with_asked(self) -> list[Json]:
        return [*self.data, *self.asked()]


def prose(text: str) -> str:
    """Without code blocks, and with one spelling for digits, spaces and hyphens."""
    return _plain(_CODE_BLOCK.sub("", text) if "```" in text or "~~~" in text else text)


def _plain(text: str) -> str:
    return text if text.isascii() else _HYPHENS.sub("-", unicodedata.normalize("NFKC", text))


def _flat(values: Json) -> str:
    return _plain(re.sub(r'\\[nrt"\\]', " ", dumps(values)))


def invented_ids(text: str, sources: Sources, about_a_write: bool) -> list[str]:
    """Ids in no source that are shaped like one in the data, or given as a write's reference."""
    if not _DIGIT.search(text) and not (about_a_write and re.search("[A-Z]{5}", text)):
        return []
    text, index = prose(text), _Index(sources)
    found: dict[str, None] = {}
    for match in _TOKEN.finditer(text):
        token = match[0]
        lettered = token.isalpha()
        if lettered and not (about_a_write and len(token) >= 5 and token.isupper()):
            continue
        if not 3 <= len(token) <= 200 or token in found or not (lettered or _DIGIT.search(token)):
            continue
        if _NOT_AN_ID.fullmatch(token) or index.has(token):
            continue
        before = text[max(0, match.start() - 60) : match.start()]
        if _EXAMPLE.search(before) or (token.isdigit() and _is_quantity(text, match)):
            continue
        cue = _REFERENCE.search(before) if about_a_write and len(token) >= 4 else None
        if lettered:
            invented = bool(cue and cue["named"]) and not token.endswith(("ED", "ING", "BLE", "WN"))
        else:
            invented = bool(cue) or index.resembles(token, before)
        if invented:
            found[token] = None
    return list(found)


def _is_quantity(text: str, number: re.Match[str]) -> bool:
    around = text[max(0, number.start() - 5) : number.end() + 10]
    return bool(_COUNTED.match(text, number.end())) or amounts.has_currency(around)


class _Index:
    """Each part is built when it is first needed. Most texts need one search, or none."""

    def __init__(self, sources: Sources) -> None:
        self.sources, self.searches = sources, 0

    @cached_property
    def data(self) -> str:
        return _flat(self.sources.data).lower()

    @cached_property
    def text(self) -> str:
        asked = self.sources.with_asked[len(self.sources.data) :]
        return self.data + _flat([asked, self.sources.other]).lower()

    @cached_property
    def tokens(self) -> set[str]:
        """Without separators, and with the runs of parts: `refund_A-1` also gives `a1`."""
        found = set()
        for token in set(_TOKEN.findall(self.text)):
            parts = _SEPARATOR.split(token)
            found.add("".join(parts))
            for start in range(len(parts) if len(parts) > 1 else 0):
                found.update("".join(parts[start : start + n]) for n in range(1, 6))
        return found

    def has(self, token: str) -> bool:
        token = token.lower()
        self.searches += 1
        if self.searches <= MAX_SEARCHES:
            whole = [f"{edge}{token}{end}" for edge in '" ' for end in '" ']
            if any(each in self.data for each in whole) or any(each in self.text for each in whole):
                return True  # As it stands, which saves compiling a pattern.
            spelt = "[-_ ]?".join(re.findall(r"[a-z]+|\d+", token))
            # A hash may be cut short, and an account is known by its last digits.
            end = "" if re.fullmatch(r"(?=.*[a-f])[0-9a-f]{7,}", token) else "(?![a-z0-9])"
            for match in re.finditer(spelt + end, self.text):
                before = self.text[match.start() - 1]
                if not (before.isascii() and before.isalnum()):
                    return True
                if token.isdigit() and (before.isalpha() or len(token) == 4):
                    return True
            return False
        return _SEPARATOR.sub("", token) in self.tokens

    @cached_property
    def shapes(self) -> set[str]:
        found: set[str] = set()
        for key, value in set(_leaves(self.sources.with_asked, "")):
            if value.isdigit():
                if (named := _ID_KEY.fullmatch(key)) and len(value) >= 3:
                    found |= {f"# {len(value)}", f"{named[1].lower()} {len(value)}"}
            elif _TOKEN.fullmatch(whole := value.lstrip("#")):
                found.update(_shapes(whole))
            else:  # In prose, a name such as GPT-4 is more likely than an id.
                for token in _TOKEN.findall(value):
                    if len(_DIGIT.findall(token)) >= 3:
                        found.update(_shapes(token))
        return found

    def resembles(self, token: str, before: str) -> bool:
        if not token.isdigit():
            return any(shape in self.shapes for shape in _shapes(token))
        label = re.search(rf"(?i)(?:([a-z]+)(?: {_NUMBER}:?)? |#)$", before)
        return bool(label and f"{(label[1] or '#').lower()} {len(token)}" in self.shapes)


def _leaves(value: Json, key: str) -> Iterator[tuple[str, str]]:
    """The keys, texts and whole numbers that hold a digit, each with the key above it."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(name, "")
            yield from _leaves(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, key)
    elif isinstance(value, str | int) and _DIGIT.search(text := str(value)):
        yield key, text


def _shapes(token: str) -> list[str]:
    """Two tokens are alike if they share one of these. A bare number has none."""
    if token.isdigit() or len(token) > 200 or not _DIGIT.search(token):
        return []
    if _NOT_AN_ID.fullmatch(token):
        return []
    case = "A" if token.isupper() else "a"
    outline = re.sub("[A-Za-z0-9]", case, token)
    if parts := _PREFIXED.fullmatch(token):
        prefix, digits = parts[1].lower(), re.sub(r"\d", "9", parts[2])
        if len(digits) < 3:
            return [prefix] if prefix[-1] in "-_" else []
        shapes = [prefix, re.sub("[a-z]", case, prefix) + digits]
        return shapes if _SEPARATOR.search(token) else [*shapes, f"like {outline}"]
    if len(token) < 6 or not any(len(p) > 3 and _DIGIT.search(p) for p in _SEPARATOR.split(token)):
        return []
    return [f"like {outline}"]


def unverified_figures(text: str, sources: Sources) -> list[str]:
    """The amounts and dates, as written, that are in no source and follow from none."""
    if not _DIGIT.search(text):
        return []
    text = prose(text)
    days, sums = dates.written(text), amounts.written(dates.without(text))
    if 0 < len(sums) <= MAX_SEARCHES and amounts.all_quoted(sums, sources.data):
        sums = []  # Which saves reading every earlier task, and all of the crew's own texts.
    if not days and not sums:
        return []
    everything = [sources.with_asked, sources.other]
    found = [
        *(amounts.unverified(sums, text, everything) if sums else ()),
        *(dates.unverified(days, text, _flat(everything), sources.now) if days else ()),
    ]
    return list(dict.fromkeys(found))
