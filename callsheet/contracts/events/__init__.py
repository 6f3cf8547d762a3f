"""What a journal holds. This is a stored format: add to it, and never rename or remove.

A `detail` is for the operator alone. Neither a model nor the caller of a run is shown it.
"""

from typing import Annotated

from pydantic import Field

from callsheet.base.values import Frozen
from callsheet.contracts.events import call, flow, run, stream, task
from callsheet.contracts.events.call import *
from callsheet.contracts.events.flow import *
from callsheet.contracts.events.run import *
from callsheet.contracts.events.stream import *
from callsheet.contracts.events.task import *

Event = Annotated[
    run.AnyRunEvent
    | task.AnyTaskEvent
    | call.AnyCallEvent
    | stream.AnyStreamEvent
    | flow.AnyFlowEvent,
    Field(discriminator="type"),
]


class Entry(Frozen):
    """An event in its place in a journal.

    `at` is in seconds since 1970, and `took` is for how many the runner had waited for it.
    `slept` is for how many its machine was suspended since the entry before.
    """

    seq: int
    at: float
    took: float | None = None
    slept: float | None = Field(default=None, exclude_if=lambda slept: slept is None)
    event: Event
