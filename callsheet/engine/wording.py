"""What English sentences say was done, as far as patterns can tell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")
_SENTENCE = re.compile(r"(?<=[.!?])\s+|\n+|(?<=[。！？])")
_CLAUSE = re.compile(
    r";| [-–] |—|,? \b(?:but|however|although|though|so|because|since|while|which)\b"
    r"|(?:,| and|:) (?=(?:i|we|you|your|the|it|a|an|they|please|no|let|is|would|do|can)[ '])"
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
_FOREIGN = _set(
    """der das und ich ist nicht wurde wurden habe haben ihre ihr ihnen sie wir ein eine den dem für
    le la les des une est été votre vous nous je j'ai avons du et pas el los las una su sus ha sido
    fue que por para se tu hemos ya il di è stato stata ho abbiamo suo tuo foi seu sua um uma não
    já het een uw zijn ik heb hebben werd van och har jag din ditt är er og jeg blevet nie się
    jest bir ve telah sudah anda saya kami yang dan ang ng na fost am"""
) - {"am"}
_ENGLISH_FORM = re.compile(r"[a-z]{3}(?:ed|ly|ness|ful|ght)$|^(?:th|wh)[aeiou]")

_IRREGULAR = dict(
    pair.split(":")
    for pair in _set("""sent:send paid:pay repaid:repay made:make wrote:write written:write set:set
    reset:reset put:put gave:give given:give took:take taken:take bought:buy sold:sell ran:run
    run:run built:build froze:freeze frozen:freeze withdrew:withdraw withdrawn:withdraw shut:shut
    did:do done:do told:tell held:hold cut:cut split:split undone:undo rewrote:rewrite
    rewritten:rewrite resent:resend left:leave got:get""")
)
_PAST = rf"(?:[a-z-]{{2,30}}ed|{'|'.join(_IRREGULAR)})"
_ADVERBS = (
    r"(?:(?:[a-z]{2,20}ly|just|now|already|also|all|both|since|(?:gone|went) ahead and) ){0,3}"
)
_BY_ME = re.compile(rf"\b(?:i|we)(?:'ve| have| had)? {_ADVERBS}({_PAST})\b")
_DOING = re.compile(
    rf"\b(?:i'm|i am|we're|we are|is being|are being) {_ADVERBS}([a-z]+(?:ing|ed))\b"
)
_PERFECT = re.compile(rf"(?:\bhas|\bhave|'s|'ve) {_ADVERBS}(?:been )?{_ADVERBS}({_PAST})\b")
_STATE = re.compile(rf"(?:\b(?:is|are|was|were|got)|'s|'re) {_ADVERBS}({_PAST})\b")
_TERSE = re.compile(
    rf"^\W*{_ADVERBS}({_PAST})\b(?! [a-z ]{{0,30}}:)|^\W*(?:[\w#$.:-]+ ){{1,4}}?({_PAST})"
    r"(?: successfully| (?:to|for|on|with|in|as)\b.{0,60})?\W*$"
)
_ALSO = re.compile(rf"(?:\band|,) {_ADVERBS}({_PAST})\b")
_GENERAL = re.compile(
    r"^\W*(?:all |it's |that's |ok\W+)?(?:done|sorted|success)\b|\ball (?:set|done|sorted)\b"
    r"|\btaken care of\b|\btook care of\b|\b(?:went|gone) through\b|\bgood to go\b"
    r"|\b(?:is|are|was|were) (?:now )?(?:complete|successful|in place|live|in effect)\b"
    r"|\bconsider it done\b|\bsucceeded\b"
)
_RESULT = re.compile(
    r"\bon (?:its|their|the) way\b|\b(?:is|are) now\b|\bnow (?:has|have|shows?|includes?)\b"
    r"|\b(?:will|should|'ll) (?:soon )?(?:see|receive|get|arrive|appear|reach|show up|be back)\b"
    r"|\b(?:is|are) back (?:in|on)\b|\bsuccessfully\b|\b(?:is|are) gone\b"
)
_DENIAL = re.compile(
    r"n't\b|\b(?:not|no(?! (?:problem|worries|extra|additional|charge|cost))|never|cannot|unable"
    r"|nothing|none|neither|failed|unsuccessful|refused|rejected|declined|denied)\b"
)
_UNREAL = re.compile(
    r"\b(?:if|once|unless|until|whether|before|when|after|would|could|might|may have|can|must"
    r"|as soon as|in case|to be|ensure|make sure|you (?:said|mentioned|say))\b"
)
_QUESTION = re.compile(r"^\W*(?:is|are|was|were|has|have|had|do|does|did|shall|should|wh\w+|how)\b")


def stem(word: str) -> str:
    """The same for cancel, cancelled and cancellation. It need not be a word."""
    word = _IRREGULAR.get(word, word)
    word = re.sub(r"(?<=..)i(?:es|ed|cations?)$", "y", word)
    word = re.sub(r"(?<=...)(?:ings?|ed|ments?|ions?|(?<!s)s)$", "", word)
    word = re.sub(r"(?<=....)at$|(?<=....)ate$|(?<=..)e$", "", word)
    return re.sub(r"(.)\1$", r"\1", word)


def stems(text: str) -> list[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return [stem(word) for word in _WORD.findall(parted) if word not in _ENGLISH | _SHARED]


# Verbs of looking, thinking and saying, and states that are nobody's action.
INERT = frozenset(
    stems(
        """check look search review find verify read see notice note understand retrieve locate list
        identify calculate compute compare analyse analyze examine consider try attempt want need
        mention explain summarise summarize receive encounter misunderstand overlook miss appreciate
        base allow permit require entitle limit interest please use relate associate suppose expect
        hope discuss describe show gather research investigate inspect fetch query think wait
        apologize apologise assume concern estimate experience provide
        outline leave ask"""
    )
) | {"get"}
# Verbs that can stand for any action.
GENERAL = frozenset(
    stems(
        """process complete finish handle make issue submit confirm apply execute perform arrange
        initiate resolve sort finalize finalise approve place put take fix start"""
    )
) | {"do"}
_SYNONYMS = [
    frozenset(stems(group)) | {stem(group.split()[0])}
    for group in (
        "set update change modify edit amend adjust alter revise correct upgrade downgrade switch"
        " move replace rename reschedule rewrite patch add remove reset",
        "create add open file register log record save store write insert make raise generate",
        "delete remove erase drop clear purge wipe destroy discard",
        "cancel void revoke terminate stop close end withdraw",
        "send mail email message notify forward post share publish tell inform invite reply text",
        "pay refund reimburse repay credit return transfer wire send",
        "charge bill debit invoice",
        "book reserve schedule order buy purchase",
        "transfer escalate hand forward connect assign",
        "ship dispatch send",
        "deploy release publish push roll",
        "block lock freeze suspend disable deactivate ban",
    )
]


def synonyms(verb: str) -> frozenset[str]:
    return frozenset().union(*(group for group in _SYNONYMS if verb in group))


def sentences(text: str) -> list[str]:
    text = re.sub(r"[*`]", "", text.replace("’", "'"))
    return [each for each in map(str.strip, _SENTENCE.split(text)) if each]


def language(sentence: str) -> Literal["english", "other", "unknown"]:
    words = _WORD.findall(sentence)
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


Form = Literal["by me", "perfect", "state", "general", "result"]


@dataclass(frozen=True)
class Statement:
    """A clause that says that something has happened. `verb` is a stem, or empty."""

    clause: str
    form: Form
    verb: str
    words: frozenset[str]


def denies(text: str) -> bool:
    return bool(_DENIAL.search(text.lower()))


def statements(sentence: str) -> Iterator[Statement]:
    """Not those that are denied, asked about, or under a condition."""
    lowered = sentence.lower()
    conditional = re.match(r"\W*(?:if|once|when|after|as soon as|should you|upon)\b", lowered)
    for clause in _CLAUSE.split(lowered):
        if sentence.endswith("?") and _QUESTION.match(clause):
            continue
        hedges = [m.start() for each in (_DENIAL, _UNREAL) if (m := each.search(clause))]
        found = _verbs(clause, min(hedges, default=len(clause)))
        words = frozenset(stems(clause)) if found else frozenset()
        for form, verb in found:
            if form == "by me" or form == "perfect" or not conditional:
                yield Statement(clause, form, verb, words)


def _verbs(clause: str, end: int) -> list[tuple[Form, str]]:
    """Those that come before `end`, where a denial or a condition starts."""
    found: dict[int, tuple[Form, str]] = {}
    patterns: list[tuple[Form, re.Pattern[str]]] = [
        ("by me", _BY_ME),
        ("perfect", _PERFECT),
        ("state", _STATE),
        ("result", _DOING),
    ]
    for form, pattern in patterns:
        for match in pattern.finditer(clause, 0, end):
            if not re.match(
                " (?:no|nothing|none)\\b(?! (?:extra|additional))", clause[match.end() :][:20]
            ):
                found.setdefault(match.start(1), (form, stem(match[1])))
    if not found and end == len(clause) and (terse := _TERSE.search(clause)):
        found[0] = ("state", stem(terse[1] or terse[2]))
    if found:
        first = min(found)
        for match in _ALSO.finditer(clause, first, end):
            found.setdefault(match.start(1), (found[first][0], stem(match[1])))
    verbs = list(dict.fromkeys(found.values()))
    if _GENERAL.search(clause, 0, end):
        verbs.append(("general", ""))
    elif not verbs and _RESULT.search(clause, 0, end):
        verbs.append(("result", ""))
    return verbs
