"""What the caller of an inline run lends its tools."""

import asyncio
from contextvars import ContextVar
from typing import NamedTuple


class InlineCaller(NamedTuple):
    """`loop` is the one that awaits the run, to which the caller's clients and locks belong."""

    deps: object = None
    loop: asyncio.AbstractEventLoop | None = None

    @property
    def has_deps(self) -> bool:
        return self.deps is not None


CALLER = ContextVar("caller", default=InlineCaller())  # noqa: B039
"""It follows a run through direct calls. Being in no message, it can never leave the process."""
