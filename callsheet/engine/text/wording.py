"""What English sentences say was done, as far as patterns can tell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")
_CODE = re.compile(r"(?<![A-Za-z])[A-Z]{2,4}\b|[A-Za-z]{0,9}\d[A-Za-z\d]*", re.A)
_LISTED = re.compile(
    r"(?:[-•]|\d+[.)])? *(?:([A-Za-z]+)(?: ID)?[ :#]+)??((?=[\w-]*[A-Za-z])(?=[\w-]*\d)[\w-]+)"
)
_PREPOSITION = re.compile(r" (?:for|as|in|on|with|from|to|of|due) ")
_SENTENCE = re.compile(r"(?<=[.!?])\s+|\n+|(?<=[。！？])")
_CLAUSE = re.compile(
    r";| [-–] |—|,? \b(?:but|however|although|though|so(?! far)|because|since|while|which)\b"
    r"|(?:,| and|:) (?=(?:i|we|you|your|the|it|a|an|they|please|no|let)[ '])"
    # "I paid 20 and a second 20" is one clause.
    r"(?!\w+ (?:second|third|further|extra|additional) (?:payment of |refund of )?[$€£¥]?\d)"
    r"|, (?=(?:is|would|do|can) )"
)
_ENGLISH = _set(
    """the and you your yours that this these those with have been were from it its it's not can
    could would should there their they what which when where how who why please thank thanks sorry
    hello hi yes ok okay done all any some our out but about just now here if or i'm i've i'll we've
    can't cannot don't you're than then new more one two three first last next good fine great sure
    answer help need does did get got into only very well bye goodbye nothing none left ready set"""
)
# English too, but as common in some other language.
_SHARED = _set("a i is in to of for on at we was has had are be by my no so do an as will me it")
_COMMON = _ENGLISH | _SHARED
_FOREIGN = _set(
    """der das und ich ist nicht wurde wurden habe haben ihre ihr ihnen sie wir ein eine den dem für
    le la les des une est été votre vous nous je j'ai avons du et pas el los las una su sus ha sido
    fue que por para se tu hemos ya il di è stato stata ho abbiamo suo tuo foi seu sua um uma não
    já het een uw zijn ik heb hebben werd van och har jag din ditt är er og jeg blevet nie się
    jest bir ve telah sudah anda saya kami yang dan ang ng na fost"""
)
_ENGLISH_FORM = re.compile(r"[a-z]{3}(?:ed|ly|ness|ful|ght)$|^(?:th|wh)[aeiou]")

_IRREGULAR = dict(
    pair.split(":")
    for pair in _set("""sent:send paid:pay repaid:repay made:make wrote:write written:write set:set
    reset:reset put:put gave:give given:give took:take taken:take bought:buy sold:sell ran:run
    run:run built:build froze:freeze frozen:freeze withdrew:withdraw withdrawn:withdraw shut:shut
    did:do done:do told:tell held:hold cut:cut split:split undone:undo rewrote:rewrite
    rewritten:rewrite resent:resend left:leave got:get
    brought:bring threw:throw thrown:throw spent:spend lent:lend kept:keep hid:hide
    hidden:hide chose:choose chosen:choose drew:draw drawn:draw overwrote:overwrite
    overwritten:overwrite rebuilt:rebuild reran:rerun""")
)
_PAST = rf"(?:[a-z-]{{1,30}}[a-df-z]ed|freed|{'|'.join(_IRREGULAR)})"
_ADVERBS = (
    r"(?:(?:[a-z]{2,20}ly|just|now|already|also|all|both|since|(?:gone|went) ahead and) ){0,3}"
)
_BY_ME = re.compile(rf"\b(?:i|we)(?:'ve| {_ADVERBS}have)? {_ADVERBS}({_PAST})\b")
_MANAGED = re.compile(
    rf"\b(?:i|we)(?:'ve| have)? {_ADVERBS}(?:did|managed to|(?:was|were|been) able to) "
    rf"{_ADVERBS}(?!not|no)([a-z]+)"
)
_DOING = re.compile(
    rf"\b(?:i'm|i am|we're|we are|is being|are being) {_ADVERBS}([a-z]+(?:ing|ed))\b"
)
_PASSIVE = re.compile(rf"(?:\bhas|\bhave|'s|'ve) {_ADVERBS}been {_ADVERBS}({_PAST})\b")
_ACTIVE = re.compile(rf"\b(?:has|have) {_ADVERBS}({_PAST})\b")
_STATE = re.compile(rf"(?:\b(?:is|are|was|were|got)|'s|'re) {_ADVERBS}({_PAST})\b")
_TERSE = re.compile(
    rf"^\W*{_ADVERBS}({_PAST})\b(?! [a-z ]{{0,30}}:)"
    rf"|^\W*(?:(?!be |with )[\w#$.:-]+ ){{1,4}}?({_PAST})"
    r"(?: successfully\b.{0,60}|(?: (?:to|for|on|with|in|as|so far)\b| ?[:(,]).{0,60})?\W*$"
)
_ALSO = re.compile(rf"(?:\band|,) {_ADVERBS}({_PAST})\b")
_GENERAL = re.compile(
    r"^\W*(?:all |it's |that's |ok\W+)?(?:done|sorted|success)\b|\ball (?:set|done|sorted)\b"
    r"|\btaken care of\b|\btook care of\b|\b(?:went|gone) through\b|\bgood to go\b"
    r"|\b(?:is|are|was|were) (?:now )?(?:complete|successful|in place|live|in effect)\b"
    r"|\bconsider it done\b|\bsucceeded\b|^\W*(?:\w+ ){1,3}(?:complete|successful)\W*$"
    r"|\b(?:is|are) back (?:in|on) your\b|\b(?:got|have) your \w+ back\b"
)
_RESULT = re.compile(
    r"\bon (?:its|their|the) way\b"
    r"|(?:\bis|\bare|'re|'s) (?:\w+ )?now\b|\bnow (?:has|have|shows?|includes?)\b"
    r"|\bnow (?:runs|lasts|ends|expires|starts|renews|departs|covers|goes to)\b"
    r"|\b(?:will|should|'ll) (?:soon )?(?:see|receive|get|arrive|appear|reach|show up|be back)\b"
    r"|\bsuccessfully\b|\b(?:is|are) gone\b"
)
_SHIPPED = re.compile(
    r"\b(?:order|parcel|package|shipment|item)s? (?:\S*\d\S* )?(?:is|are) (?:\w+ )?on \w+ way"
    r"|shipped and is on"
)
_RULE = re.compile(
    r"^(?:(?!(?:the|your|you|we|both|they|all|these|those)\b)[a-z]+,? ){1,5}are (?!now)"
)
_DENIAL = re.compile(
    r"n't\b|\b(?:not|no(?! (?:problem|worries|extra|additional|charge|cost))|never|cannot|unable"
    r"|nothing|none|neither|failed|unsuccessful|refused|rejected|declined|denied)\b"
)
_UNDONE = re.compile(
    rf"\b(?:(?:could|did)(?: not|n't)|(?:unable|(?:not|n't) (?:been )?able|failed) to) ([a-z]+)"
    rf"|(?:\b(?:has|have|was|were|is)|'ve)(?: not|n't) (?:been )?({_PAST}|gone)\b"
    rf"|\b(?:nothing|no [a-z]+) (?:has been|have been|was|were) ({_PAST})\b"
    r"|^\W*(?:the|your) (?:[a-z]+ ){1,2}(?:(?:of|for|on|to) (?:[a-z]+ ){0,2}\S{1,40} ){0,3}"
    r"(?:failed|has failed|was unsuccessful)\W*$"
)
_PARTLY = re.compile(
    r"\b(?:yet|again|twice|more|else|other|another|further|extra|additional|second|rest|full|all"
    r"|if|unless|whether|when|why)\b"
)
_NOTHING = re.compile(r" (?:no|nothing|none)\b(?! (?:extra|additional))")
_MODAL = re.compile(r"\b(?:would|could|might|may|can|must|to be|hope)\b")
# Nothing after these is asserted, in their clause.
_UNREAL = re.compile(
    r"\b(?:if|once|unless|until|whether|as soon as|in case|ensure|make sure|hope|assuming"
    r"|(?:before|when|after)(?! \w+ing| (?:a|careful|review))|you (?:said|mentioned|say)"
    r"|(?:would|could|might|may|must|should|will)(?: not)? have|nothing|none|neither"
    r"|no(?! (?:problem|worries|extra|additional|charge|cost))(?= [a-z]))\b"
    r"|(?:n't|not|unable to) (?:\w+ ){0,2}(?:think|confirm|say|see|believe|sure|show|appear|mean)\b"
)
_LEAD_IN = re.compile(r"\b(?:can confirm|(?:don't|do not|no need to) worry|would like to \w+)\b")
_LONG_AGO = re.compile(
    r"\b(?:in|since) (?:[a-z]+ )?(?:1\d{3}|20[01]\d)\b(?!-)"
    r"|\b(?:originally|previously|ago|yesterday|last (?:week|month|year))\b"
    r"|\b(?:was|were) [a-z]+ (?:on (?:[a-z]+ )?\d|more than|within|over \d)"
)
EARLIER = re.compile(r"(?i)\b(?:already|earlier|previously|bereits|schon|déjà|già|ya|já)\b|已经")
# These date the statement itself, and not "your earlier order" or "as I said earlier".
_NO_NOUN = r"(?<!the )(?<!our )(?<!an )\b"
_BEFORE_NOW = r"(?:already|earlier|previously|yesterday|ago|last (?:week|month|year|time))\b"
_DATED_FIRST = re.compile(
    rf"(?<!said )(?<!ed ){_NO_NOUN}{_BEFORE_NOW}|\baccording to (?:our|the|my) records?\b"
    r"|\b(?:records?|system|history) (?:shows?|says?|indicates?|confirms?)\b"
)
_DATED_LAST = re.compile(
    rf"(?:(?!{_NO_NOUN}(?:that|which|when|[a-z]{{2,20}}ed|said|sent)\b).){{0,80}}?"
    rf"{_NO_NOUN}(?:{_BEFORE_NOW}|before\W*$)"
)
_ABOUT = re.compile(r"(?:(?:yes|and|as),? )?(?:for|on|regarding) (?:[a-z]+ ){0,3}\S*\d\S*$")
_NOW = re.compile(r"\b(?:just|now)\b")
_CONDITIONAL = re.compile(r"\W*(?:if|once|when|after|as soon as|should you|upon)\b")
_QUESTION = re.compile(r"^\W*(?:is|are|was|were|has|have|had|do|does|did|shall|should|wh\w+|how)\b")


@lru_cache(maxsize=4096)
def stem(word: str) -> str:
    """The same for cancel, cancelled and cancellation. It need not be a word."""
    word = _IRREGULAR.get(word, word)
    word = re.sub(r"(?<=..)i(?:es|ed|cations?)$", "y", word)
    word = re.sub(r"(?<=...)(?:ings?|ed|ments?|ions?|(?<!s)s)$", "", word)
    word = re.sub(r"(?<=....)at$|(?<=....)ate$|(?<=..)e$", "", word)
    return re.sub(r"(.)\1$", r"\1", word)


def stems(text: str) -> list[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return [stem(word[:40]) for word in _WORD.findall(parted) if word not in _COMMON]


def sentences(text: str) -> list[str]:
    text = re.sub(r"[*`]", "", text.replace("’", "'"))
    return [each for each in map(str.strip, _SENTENCE.split(text)) if each]


def with_lists(text: str) -> str:
    """Brings the ids that a list's rows start with into the sentence that leads to it."""
    lines, head = text.splitlines(), None
    found: dict[int, list[str]] = {}
    for at, line in enumerate(re.sub("[*`]", " ", each).strip() for each in lines):
        if head is not None and (row := _LISTED.match(line)):
            if not row[1] or stem(row[1].lower()) in head[1]:
                found.setdefault(head[0], []).append(row[2])
        elif line[:1].isalpha() and not lines[at].startswith((" ", "* ")):
            head = (at, set(stems(line))) if line.endswith(":") else None
    for at, ids in found.items():
        lines[at] = f"{lines[at].rstrip(':* ')} for {' and '.join(ids)}."
    return "\n".join(lines)


def language(sentence: str) -> Literal["english", "other", "unknown"]:
    words = _WORD.findall(_CODE.sub(" ", sentence))
    if not words:
        return "english"
    english = other = shared = 0.0
    for word in words:
        small = word.lower()
        if small in _ENGLISH or (small.isascii() and _ENGLISH_FORM.search(small)):
            english += 1
        elif small in _SHARED:
            shared += 1
        elif max(word) > "\u024f":
            other += max(1, len(word) / 3)
        elif word.islower() or word is words[0]:  # Not a name.
            other += small in _FOREIGN or not word.isascii()
    if other > english or (other and other == english and not shared):
        return "other"
    if english or shared * 5 > len(words):
        return "english"
    return "other" if sum(word.islower() for word in words) >= 5 and not shared else "unknown"


Form = Literal["by me", "passive", "active", "state", "general", "result"]
_FORMS: list[tuple[Form, re.Pattern[str]]] = [
    ("by me", _BY_ME),
    ("by me", _MANAGED),
    ("passive", _PASSIVE),
    ("active", _ACTIVE),
    ("state", _STATE),
    ("result", _DOING),
]


@dataclass(frozen=True)
class Statement:
    """A clause that says that something has happened. `verb` is a stem, or empty.

    `lead` is a clause before it that says nothing by itself, as "For PX-1," or "Earlier," does.
    """

    clause: str
    form: Form
    verb: str
    words: frozenset[str]
    verb_ends: int = 0
    lead: str = ""

    @cached_property
    def with_record(self) -> str:
        """The clause, after a lead that says what it is about."""
        return f"{self.lead}, {self.clause}" if _ABOUT.match(self.lead) else self.clause

    @cached_property
    def is_news(self) -> bool:
        return bool(_NOW.search(self.clause))

    @cached_property
    def earlier(self) -> bool:
        """Whether it is told as something from before, or as what the records show."""
        first = _DATED_FIRST.search(f"{self.lead} {self.clause[: self.verb_ends]}")
        return bool(first or _DATED_LAST.match(self.clause, self.verb_ends)) and not self.is_news

    @cached_property
    def topic(self) -> frozenset[str]:
        """Its subject and object, without what follows a preposition."""
        return frozenset(stems(_PREPOSITION.split(self.clause, 1)[0]))


def mentions(clause: str, value: str) -> bool:
    """Both are in lower case."""
    return bool(value and re.search(rf"(?<![a-z0-9]){re.escape(value)}(?![a-z0-9])", clause))


def denies(text: str) -> bool:
    return bool(_DENIAL.search(text.lower()))


def statements(sentence: str) -> Iterator[Statement]:
    """Not those that are denied, asked about, or under a condition."""
    lowered = _LEAD_IN.sub("say", sentence.lower())
    conditional, lead = _CONDITIONAL.match(lowered), ""
    for clause in _CLAUSE.split(lowered):
        if sentence.endswith("?") and _QUESTION.match(clause):
            continue
        if _RULE.match(clause):  # "Refunds are issued on Fridays."
            continue
        unreal = _UNREAL.search(clause)
        history = _LONG_AGO.search(clause)
        found = list(_statements(clause[: unreal.end()] if unreal else clause))
        for said in found:
            if said.form in ("by me", "passive") or not (conditional or history):
                yield replace(said, lead=lead) if lead else said
        lead = "" if found or len(clause) > 60 or denies(clause) else clause


def denials(sentence: str) -> Iterator[Statement]:
    """The clauses that say outright that something has not happened."""
    for clause in () if sentence.endswith("?") else _CLAUSE.split(sentence.lower()):
        if (found := _UNDONE.search(clause)) and not _PARTLY.search(clause):
            verb = found[found.lastindex].replace("gone", "go") if found.lastindex else ""
            yield Statement(clause, "passive", stem(verb), frozenset(stems(clause)))


def assertions(sentence: str) -> Iterator[str]:
    """Its clauses, each up to any word that denies, hedges or sets a condition."""
    lowered = _LEAD_IN.sub("say", sentence.lower())
    for clause in () if _CONDITIONAL.match(lowered) else _CLAUSE.split(lowered):
        if not (sentence.endswith("?") and _QUESTION.match(clause)):
            ends = (m.start() for p in (_UNREAL, _DENIAL, _MODAL) if (m := p.search(clause)))
            yield clause[: min(ends, default=None)]


def _statements(clause: str) -> Iterator[Statement]:
    """Each has its own part of the clause, up to any denial that follows it."""
    hedge = min((m.start() for p in (_DENIAL, _MODAL) if (m := p.search(clause))), default=None)
    plain = clause[:hedge]
    verbs = _verbs(clause, plain)
    starts = [0]
    for (previous, _, _), (at, _, _) in pairwise(verbs):
        joint = max(clause.rfind(" and ", previous, at), clause.rfind(",", previous, at))
        starts.append(joint if joint > 0 else previous)
    for (at, form, verb), start, stop in zip(verbs, starts, [*starts[1:], None], strict=False):
        stop = max(stop, at + len(verb)) if stop else len(clause)
        denial = _DENIAL.search(clause, at + 1, stop)
        part = clause[start : denial.start() if denial else stop]
        yield Statement(part, form, stem(verb), frozenset(stems(part)), at + len(verb) - start)
    general = _GENERAL.search(plain)
    if _SHIPPED.search(plain):
        yield Statement(plain, "state", "ship", frozenset(stems(plain)))
    elif general or (not verbs and _RESULT.search(plain)):
        yield Statement(plain, "general" if general else "result", "", frozenset(stems(plain)))


def _verbs(clause: str, plain: str) -> list[tuple[int, Form, str]]:
    found: dict[int, tuple[Form, str]] = {}
    for form, pattern in _FORMS:
        for match in pattern.finditer(clause):
            if not _NOTHING.match(clause, match.end()):
                found.setdefault(match.start(1), (form, match[1]))
    if not found and (terse := _TERSE.search(clause)):
        which = terse.lastindex or 1
        if terse.end(which) <= len(plain) and not _NOTHING.match(clause, terse.end(which)):
            found[terse.start(which)] = ("state", terse[which])
    if found:
        first = min(found)
        for match in _ALSO.finditer(plain, first):
            if not _NOTHING.match(clause, match.end()):
                found.setdefault(match.start(1), (found[first][0], match[1]))
    return [(at, form, verb) for at, (form, verb) in sorted(found.items())]
