"""A tool's contract, and the decorator that declares one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, TypedDict, TypeVar, Unpack, overload

from pydantic import StringConstraints

from callsheet.contracts.fields import Name, Names, Seconds
from callsheet.contracts.schemas import object_of
from callsheet.contracts.values import Frozen, JsonObject, digest

Effect = Literal["read", "idempotent", "write"]
Impact = Literal["low", "medium", "high", "critical"]
ToolFunction = Callable[..., Any]
F = TypeVar("F", bound=ToolFunction)

_MARK = "__callsheet_tool__"


class ToolSpec(Frozen):
    """All that the runtime knows of a tool, apart from its code."""

    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
    description: str = ""
    parameters: JsonObject
    returns: JsonObject = {}
    effect: Effect = "write"
    impact: Impact = "medium"
    requires: Names = []
    once_per: Names = []
    lock_on: Names = []
    approval_when: Name | None = None
    reconcile: bool = False
    repeatable: bool = False
    timeout: Seconds = 30

    @cached_property
    def signature(self) -> str:
        """Changes when a run that began under this tool must not go on under the new one."""
        return digest(self.name, self.effect, _unworded(self.parameters))


def _unworded(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    worded = isinstance(schema.get("description"), str)
    return {k: _unworded(v) for k, v in schema.items() if not (worded and k == "description")}


@dataclass(frozen=True)
class ToolContext:
    """Who a call is for. It comes from the caller of the run; no model sees or sets it."""

    user: str | None
    tenant: str
    run_id: str
    idempotency_key: str


REMEMBER = ToolSpec(
    name="remember",
    description="Store a fact about the user for later. The value must be their exact words.",
    parameters=object_of(
        {
            "key": {"type": "string", "minLength": 1, "maxLength": 100},
            "value": {"type": "string", "minLength": 1, "maxLength": 1000},
        }
    ),
    effect="idempotent",
)


ASK_USER = ToolSpec(
    name="ask_user",
    description="Ask the user for something that you need and cannot look up.",
    parameters=object_of({"question": {"type": "string", "minLength": 1, "maxLength": 2000}}),
    effect="read",
)
BUILT_IN = (REMEMBER.name, ASK_USER.name)


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    effect: Effect
    impact: Impact
    requires: Sequence[str]
    once_per: Sequence[str]
    lock_on: Sequence[str]
    approval_when: str
    reconcile: ToolFunction
    repeatable: bool
    timeout: float


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Offer a function to roles. It stays an ordinary function that you can call yourself.

    The options are checked with the rest of the project, so that all faults come at once.
    """

    def mark(function: F) -> F:
        setattr(function, _MARK, options)
        return function

    return mark if function is None else mark(function)


def tool_options(candidate: object) -> JsonObject | None:
    """What `@tool` was given, or None if `candidate` is not a tool."""
    options = getattr(candidate, _MARK, None) if callable(candidate) else None
    return options if isinstance(options, dict) else None


def tool_name(function: ToolFunction) -> str:
    return str((tool_options(function) or {}).get("name", function.__name__))
