"""How a scripted model answers the runtime's question whether a text claims a write."""

import json
import re

from callsheet.engine.text import claims, sums, wording
from callsheet.engine.text.actions import FAILING, INERT, action
from callsheet.engine.text.states import asserted

_FAILED = re.compile(r"(?i)\b(?:but|however|unfortunately|failed)\b")
_PHRASE = re.compile(r"^([a-z0-9 ]*?)(?:, (.*?))?(?: \((.*)\))?$")


def _is_about_payments(value: str) -> bool:
    """A sum with its record, a further sum, a count or "in full", which patterns have read."""
    told = sums.further(value) or sums.counts(value, "") or sums.in_full(value)[0]
    return bool(sums.ON in value or told)


def plain_reading(question: str) -> str:
    """The reply by patterns alone: "yes" only for a plain claim in English."""
    first, _, rest = question.partition("\n")
    text = json.loads(first.removeprefix(claims.MESSAGE))
    phrases = [json.loads(each) for each in re.findall(r'"(?:[^"\\]|\\.)*"', rest)]
    every = [each for s in wording.sentences(text) for each in wording.statements(s)]
    failed = any(each.verb in FAILING for each in every) or bool(_FAILED.search(text))
    explained = failed or wording.denies(text) or any(each.verb in INERT for each in every)
    broad = rest.endswith(claims.BROAD[-20:])
    scopes = (_PHRASE.findall(phrase)[0][1].lower().removeprefix("for ") for phrase in phrases)
    values = [each for scope in scopes for each in scope.split(" or ")]
    if any(wording.mentions(clause, each) for clause in asserted(text) for each in values):
        return "yes"
    if any(_is_about_payments(each) and sums.is_in(each, text.lower()) for each in values):
        return "yes"
    for said in every:
        if said.form != "by me" and re.search(r"\b(?:already|previously|earlier)\b", said.clause):
            continue
        if text.rstrip(".").lower() == "done":  # How scripts end, whatever they have done.
            continue
        for name, scope, description in (_PHRASE.findall(phrase)[0] for phrase in phrases):
            its = action(name, description)
            spoken = bool(said.words & (its.verbs | its.similar) - its.nouns)
            spoken |= broad and said.form != "result"
            direct = its.is_verb(said.verb) or said.verb in its.similar
            claimed = its.fit(said) > 1 and (
                direct or (spoken and not failed and its.has_verb(said))
            )
            if scope:
                subjects = scope.lower().removeprefix("for ").split(" or ")
                subjects += ["again"] if scope in ("a second time", "once more") else []
                claimed &= any(wording.mentions(said.clause, each) for each in subjects)
            if claimed or (broad and spoken and claims.is_general(said) and not explained):
                return "yes"
    return "no"
