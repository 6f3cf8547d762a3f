"""What a task can say beside its contract: steps with no model, waits, loops, errors and undo."""

from datetime import date
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from callsheet.base import exact
from callsheet.base.values import Frozen, Json, JsonObject, as_text, digest, dumps
from callsheet.contracts.fields import Name, Names
from callsheet.contracts.runs import DEFAULT_TENANT, Label

ITEM, PREVIOUS, ERROR, SCHEDULED_AT = "item", "previous", "error", "scheduled_at"
ADDED_INPUTS = (ITEM, PREVIOUS, ERROR)
"""What `for_each`, `until` and `on_error` add to a task's input."""

PERFORMERS = ("tool", "python", "crew", "wait_for", "sleep", "flow")
MAX_WAIT_SECONDS = 10 * 366 * 86_400


def _is_a_time(text: str) -> bool:
    return len(text) >= len("2027-06-01") and exact.instant(text) is not None


def _as_cel(value: Json) -> Json:
    """A text is an expression, also inside a list or a mapping. Anything else stands for itself.

    So does a date or a time, which would otherwise be a subtraction.
    """
    if isinstance(value, date) or (isinstance(value, str) and _is_a_time(value.strip())):
        return dumps(value.isoformat() if isinstance(value, date) else value.strip())
    if isinstance(value, dict):
        return f"{{{', '.join(f'{dumps(str(k))}: ({_as_cel(v)})' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(f'({_as_cel(each)})' for each in value)}]"
    return dumps(value) if value is None or isinstance(value, int | float) else value


Expression = Annotated[Name, BeforeValidator(_as_cel)]


class WaitFor(Frozen):
    event: Label
    key: Expression = "''"
    seconds: Annotated[float, Field(gt=0, le=MAX_WAIT_SECONDS, strict=True)] = 7 * 86_400


class Undo(Frozen):
    tool: Name
    args: dict[str, Expression] = {}


class OnError(Frozen):
    """Without a `task`, the failure is skipped."""

    task: Name | None = None


def _on_error(value: Json) -> Json:
    if value in ("fail", "skip"):
        return None if value == "fail" else {}
    if isinstance(value, str):
        raise ValueError("It is not 'fail' or 'skip'. Name another task as {task: name}.")
    return value


ErrorPolicy = Annotated[OnError | None, BeforeValidator(_on_error)]


class Schedule(Frozen):
    """Without `scopes`, its runs have them all."""

    cron: Name
    timezone: Name = "UTC"
    input: JsonObject = {}
    tenant: Label = DEFAULT_TENANT
    scopes: Names | None = None


class ScheduleInfo(Frozen):
    """`last_at` is the last time that fell due, and `last_run` the last run that was started."""

    crew: str
    cron: str
    timezone: str
    tenant: str
    next_at: float | None
    last_at: float | None = None
    last_run: str | None = None


def _key(value: Json) -> Json:
    whole = type(value) is int or (type(value) is float and value.is_integer())
    return as_text(int(value)) if whole else value


class NewEvent(Frozen):
    """News from outside, for `wait_for`. With a `user`, it is erased with them."""

    name: Label
    key: Annotated[str, Field(max_length=1000), BeforeValidator(_key)] = ""
    data: Json = None
    user: Label | None = None


class SentEvent(Frozen):
    """It went to so many `waits`, or else it is `kept`. `runs` are the first hundred of theirs."""

    waits: int
    kept: bool
    runs: list[str] = []


WebhookEvent = Literal["run.waiting", "run.ended", "crew.alert"]


def topic_of(tenant: str, name: str, key: str) -> str:
    return digest("event", tenant, name, key)
