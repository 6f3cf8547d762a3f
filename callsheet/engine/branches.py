"""Work that goes on side by side."""

from collections.abc import Iterable

from callsheet.contracts import events as e
from callsheet.engine.commands import Command

Step = e.Event | list[Command]


def together(steps: Iterable[Step]) -> Step:
    """One branch's decision, or else all their commands. A person is asked only when none is left.

    A write in doubt is asked about first, since it is the one matter that can settle by itself.
    """
    commands: list[Command] = []
    waits: list[e.Event] = []
    for step in steps:
        if isinstance(step, list):
            commands += step
        elif isinstance(step, e.RunWaiting | e.RunHeld):
            doubt = isinstance(step, e.RunWaiting) and step.waiting.kind == "in_doubt"
            waits.insert(0 if doubt else len(waits), step)
        else:
            return step
    return waits[0] if waits and not commands else commands
