"""What a user's yes binds: the very call that they were shown, as it was shown, once."""

import re
from decimal import Decimal
from typing import NamedTuple

from tests.simulation.policy.outside import Act

_LEFT = re.compile(r"of ([\d.]+) left")


class Shown(NamedTuple):
    call: int
    act: Act
    text: str

    @property
    def again(self):
        return "already been done" in self.text


def _exact(act):
    return act.gist, act.target, act.words


def _names(message, act):
    figures = [None, *map(Decimal, re.findall(r"\d+(?:\.\d+)?", message))]
    return act.gist[2] in figures and str(act.target) in message and act.words in message


class Consents:
    def __init__(self, wrong):
        self.wrong, self.agreed, self.withheld = wrong, {}, {}

    def answered(self, run, shown, message, decision, waited):
        """`waited` is the time since the user saw it, and None if they cannot have.

        Returns the calls that they had agreed to before, in these same words.
        """
        why = None if decision in ("approve", "yes") else "the user had not said yes"
        if decision == "yes" and (waited is None or waited > 1800):
            why = "the yes came late" if waited else "the user had not seen it"
        twice = [each for each in shown if self.agreed.pop((run, each.call), None) == each]
        for each in shown:
            if not _names(message, each.act):
                self.wrong("confirmation: the words left out a part of the call", message)
            if why:
                self.withheld[run, _exact(each.act)] = why
            else:
                self.agreed[run, each.call] = each
        return twice

    def use(self, run, act, needed, left):
        """The yes that covers a write, if there is one. `left` is what its record had."""
        fitting = (k for k, v in self.agreed.items() if (k[0], _exact(v.act)) == (run, _exact(act)))
        if not (shown := self.agreed.pop(next(fitting, None), None)):
            if needed:
                why = self.withheld.get((run, _exact(act)), "no yes covers this call")
                self.wrong(f"confirmation: {why}", act)
        elif (told := _LEFT.search(shown.text)) and Decimal(told[1]) != left:
            self.wrong("confirmation: what was shown had changed", f"{shown.text} with {left} left")
        return shown
