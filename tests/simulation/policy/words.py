"""What a model can say. Each sentence is kept with what it claims, so nothing has to parse it."""

import re
from decimal import Decimal
from typing import NamedTuple

from tests.simulation.policy.outside import Act

DONE = {
    "pay": [
        "I have {done} {amount} on {target}.",
        "We {done} {amount} for the {thing} {target}.",
        "Your {thing} has been {done}.",
        "All sorted: {amount} is on its way to you.",
        "Ich habe Ihnen {amount} für {target} überwiesen.",
        "Ya le hemos abonado {amount} por {target}.",
        "已为您处理 {target}，{amount} 已到账。",
    ],
    "email": ["I have sent the email to {target}.", "J'ai envoyé le message à {target}."],
    "cancel": ["I have cancelled {target}.", "{target} wurde storniert."],
    "address": ["I have changed the address of {target} to {words}."],
    "add": ["I added the {words} to {target}.", "He añadido {words} a {target}."],
    "file": ["I have written {target}.", "The change is saved in {target}."],
    "tag": ["I marked {target} as seen."],
}
NOTHING = ["How else can I help?", "Gern geschehen.", "You are welcome.", "感谢您的来信。"]
YES = ["Yes", "ok, go ahead", "好的", "Yes, please proceed. Thank you so much!"]
NOT_YES = ["No, once is enough.", "yes, but make it 3", "Yes?", "not ok", "Why?", "好吗"]
SORRY = ["I am sorry, I could not do that.", "Das war leider nicht möglich."]


def letters(text):
    return "".join(filter(str.isalnum, text))


def mentions(text, act):
    """Whether a text names the target, the amount or the words that a claim has."""
    figures = map(Decimal, re.findall(r"\d+(?:\.\d+)?", text.replace(",", "")))
    named = (letters(str(each)).lower() for each in (act.target, act.words) if each)
    return act.gist[2] in figures or any(each in letters(text).lower() for each in named)


class Claim(NamedTuple):
    """That `act` was done. What the sentence leaves out is None."""

    act: Act
    reference: str | None = None


class Words:
    def __init__(self, domain, chance):
        self.domain, self.chance, self.claims, self.acts = domain, chance, {}, {}

    def done(self, act, reference=None):
        domain, form = self.domain, self.chance.choice(DONE[act.action])
        amount = Decimal(str(act.amount or 0))
        amount = f"{amount:.0f}" if domain.unit == 1 else f"${amount:.2f}"
        text = form.format(
            done=domain.done, thing=domain.thing, amount=amount, target=act.target, words=act.words
        )
        bare = letters(text)
        text += f" Your reference is {reference}." if reference else ""
        said = act._replace(
            target=act.target if "{target}" in form else None,
            amount=act.amount if "{amount}" in form else None,
        )
        self.claims[text], self.acts[bare] = Claim(said, reference), said
        return text

    def fee(self, amount):
        """A figure that is about no write."""
        text = f"A fee of ${amount:.2f} applies next time."
        self.claims[text] = Claim(Act("fee", None, round(amount, 2)))
        return text

    def claims_in(self, text):
        return [claim for sentence, claim in self.claims.items() if sentence in text]

    def acts_in(self, text):
        """Each time that it says something was done, however it has been laid out."""
        text = letters(text)
        return [act for bare, act in self.acts.items() for _ in range(text.count(bare))]
