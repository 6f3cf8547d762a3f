"""Logs as JSON lines, each with its run's id, and with no secret and no text of a run's."""

import json
import logging
import os
import traceback
from contextvars import ContextVar
from pathlib import Path

from callsheet.base.secrecy import masker

RUN_ID: ContextVar[str | None] = ContextVar("run_id", default=None)


class JsonLines(logging.Formatter):
    """An exception's message can quote a prompt, so it is written only with `quoting`."""

    def __init__(self, quoting: bool = False) -> None:
        super().__init__()
        self._mask, self._quoting = masker(), quoting

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": round(record.created, 3),
            "level": record.levelname.lower(),
            "logger": record.name,
            "run_id": RUN_ID.get(),
            "message": self._mask(record.getMessage()),
            **getattr(record, "facts", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = self._mask(repr(error)) if self._quoting else type(error).__name__
            line["stack"] = [f"{Path(each.filename).name}:{each.lineno}" for each in frames]
        return json.dumps(line)


def log_as_json() -> None:
    """For a process of Callsheet's own. A user's keeps its own logging."""
    asked = os.environ.get("CALLSHEET_LOG_LEVEL", "").upper()
    level = logging.getLevelNamesMapping().get(asked, logging.INFO)
    handler, log = logging.StreamHandler(), logging.getLogger("callsheet")
    handler.setFormatter(JsonLines(quoting=level == logging.DEBUG))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
