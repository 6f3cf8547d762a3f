"""The English words that a tool's action is spoken of in, from its name and description."""

import re
from dataclasses import dataclass
from functools import lru_cache

from callsheet.base.values import shorten
from callsheet.engine.text.wording import Statement, stem, stems


def _stems(words: str) -> frozenset[str]:
    return frozenset(map(stem, words.split()))


LOOKING = _stems(
    """get check look lookup search review find verify read see view retrieve locate list identify
    calculate compute compare analyse analyze examine summarise summarize describe show gather
    research investigate inspect fetch query think estimate browse scrape count validate"""
)
FAILING = _stems("fail refuse reject decline deny")
# These change nothing, unless a tool is named for them.
INERT = (
    LOOKING
    | FAILING
    | _stems(
        """notice note understand consider try attempt want ask mention explain receive encounter
        misunderstand overlook miss appreciate base allow permit require entitle limit interest
        please use relate associate suppose expect hope discuss wait apologize apologise assume
        concern experience provide outline leave include learn like love enjoy delay"""
    )
)
# These can stand for any action.
GENERAL = _stems(
    """do process complete finish handle make issue submit confirm apply execute perform arrange
    initiate resolve sort finalize finalise approve place put take fix start run"""
)
# Words for one kind of action. Those after a slash can report it, but name other tools.
_KINDS = [
    (_stems(kind.partition("/")[0]), _stems(kind.replace("/", "")))
    for kind in (
        "set update change modify edit amend adjust alter revise correct upgrade downgrade switch"
        " move replace rename reschedule rewrite patch reset / add remove save rebook",
        "create add open file register log record save store write insert raise generate append",
        "delete remove erase drop clear purge wipe destroy discard",
        "cancel void revoke terminate stop close withdraw",
        "send mail email message notify forward post share publish invite reply / tell inform text",
        "pay refund reimburse repay compensate credit wire money funds / send return transfer top",
        "charge bill debit invoice",
        "book reserve schedule order buy purchase / rebook ship",
        "transfer escalate hand forward connect assign / pass",
        "ship dispatch / send",
        "deploy release publish push roll merge commit",
        "block lock freeze suspend disable deactivate ban",
        "grant enable activate unlock restore / give",
    )
]
_KNOWN = frozenset().union(*(names for names, _ in _KINDS))
# With these, the noun says what is done: create_refund, transfer_money.
_LIGHT = GENERAL | _stems("create send transfer give")
_ALSO_NOUNS = _stems("file order mail email message log record post book store invoice issue")
_PREAMBLE = re.compile(r"(?i)^(?:use )?(?:an?|this) tool (?:to|that can be used to|that|which) ")
# As in "Cancel and refund it."
_ALSO_DOES = re.compile(r"\band (\w+) (?:for )?(?:it|its|them|their|the|an?)\b")
_ANSWERS = re.compile(r"(?i)(?:the|an?|wh\w+|how|current|returns? (?:the|an?|all))\b")


@dataclass(frozen=True)
class Action:
    """All words are stems. `looks` and `changes` say what the wording suggests, if anything."""

    verbs: frozenset[str]
    similar: frozenset[str]
    nouns: frozenset[str]
    described: frozenset[str]
    looks: bool
    changes: bool

    def is_verb(self, verb: str) -> bool:
        return verb in self.verbs or (verb in self.nouns and verb not in GENERAL)

    def has_verb(self, said: Statement) -> bool:
        """Whether the statement's verb, if it has one, can mean this action."""
        return self.is_verb(said.verb) or said.verb in self.similar | GENERAL | {""}

    def named_in(self, said: Statement) -> int:
        words = said.words - {said.verb}
        return len(words & (self.verbs - GENERAL)) + sum(
            any(word == noun or (len(word) >= 3 and noun.startswith(word)) for word in words)
            for noun in self.nouns  # A bag is baggage.
        )

    def fit(self, said: Statement) -> int:
        """0 if nothing connects the statement with this action, and 1 if little does."""
        own, named = self.is_verb(said.verb), self.named_in(said)
        if not own and (said.verb in INERT or (said.form == "active" and not named)):
            return 0
        if (said.verb in GENERAL or not said.verb) and named:  # The nouns must say what was done.
            named += 2 * bool(said.topic & (self.nouns | (self.verbs - GENERAL)))
        if own and said.verb in GENERAL:
            return 2 + 2 * named
        if own or said.verb in self.similar:
            return (4 if own else 3) + 2 * named + bool(said.words & self.described)
        if said.verb in GENERAL or not said.verb or said.form in ("by me", "passive"):
            return 2 * named or int(bool(said.words & self.similar - {said.verb}))
        return 0


@lru_cache(maxsize=1024)
def action(name: str, description: str) -> Action:
    parts = [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]
    named, description = [*map(stem, parts)], _PREAMBLE.sub("", summary(description))
    answers = bool(_ANSWERS.match(description))
    first = [] if answers else [stem(word.lower()) for word in re.findall(r"^\w+", description)]
    known = [word for word in first + named if word in _KNOWN | GENERAL | LOOKING]
    # The verb of jira_create_issue is create, and that of order_lookup is lookup.
    head = min(known, key=lambda word: word in _ALSO_NOUNS and word not in first, default="")
    also = _KNOWN.intersection(map(stem, _ALSO_DOES.findall(description)))
    verbs = frozenset({*named[:1], *first, head, *also} - {""})
    nouns = frozenset(stems(" ".join(parts) if head in named else f"{name} {description}")) - verbs
    heads = verbs | nouns if verbs & _LIGHT or "and" in parts else verbs
    similar = frozenset().union(*(words for names, words in _KINDS if names & heads))
    looks = head in LOOKING or (answers and (not head or head in _ALSO_NOUNS))
    return Action(
        verbs=verbs,
        similar=similar,
        nouns=nouns,
        described=frozenset(stems(description)) - verbs - nouns,
        looks=looks and "and" not in parts,
        changes=bool(similar or verbs & GENERAL),
    )


def summary(description: str) -> str:
    return shorten(re.split(r"(?<=\.)\s|\n", description.strip())[0], 120)
