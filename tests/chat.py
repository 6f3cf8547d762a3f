"""A conversation whose model is told, with each message, what to reply."""

from itertools import pairwise

from callsheet.testing import ScriptedModel
from tests.desk import one_task


class Chat:
    """`say` sends a message, and gives the model its next lines. After those it says "Fine."."""

    def __init__(self, start, project, **model):
        self.lines = []
        self.model = ScriptedModel(self._speak, repeat_last=True, **model)
        self.runtime = start(project, model=self.model)
        if not hasattr(self.runtime, "run"):
            self.service, self.runtime = self.runtime, self.runtime.client()

    def _speak(self, request):
        line = self.lines.pop(0) if self.lines else "Fine."
        return line(request) if callable(line) else line

    def say(self, message, *lines, by=None, **options):
        self.lines[:] = lines
        options = {"user": "ann", "conversation": "c"} | options
        return (by or self.runtime).run(message=message, **options)

    @property
    def seen(self):
        """All of the last prompt."""
        return str(self.model.requests[-1]["messages"])

    def events(self, run, kind):
        return [each.event for each in self.runtime.trace(run.id) if each.event.type == kind]

    def breaks(self):
        """How many prompts did not begin with the whole of the one before."""
        prompts = [each["messages"] for each in self.model.requests]
        return sum(b[: len(a)] != a for a, b in pairwise(prompts))


def chat_with(start, *tools, **options):
    return Chat(start, one_task(*tools, description="{text}", **options))
