"""The tools that the runtime itself provides."""

from dataclasses import dataclass

from callsheet.base.schemas import object_of
from callsheet.contracts.memory import MAX_KEY, MAX_VALUE
from callsheet.contracts.tools import Breaker, ToolSpec


@dataclass(frozen=True)
class Interpreter:
    """Stands for the code of `run_python`."""


RUN_PYTHON = ToolSpec(
    name="run_python",
    description=(
        "Run Python, and get what it prints and its last expression. It has no files or network, "
        "and can import only basic modules such as math, json, re and datetime."
    ),
    parameters=object_of({"code": {"type": "string", "minLength": 1, "maxLength": 100_000}}),
    effect="read",
    timeout=10,
    breaker=Breaker(failures=0),
)
REMEMBER = ToolSpec(
    name="remember",
    description="Store a fact about the user for later. The value must be their exact words.",
    parameters=object_of(
        {
            "key": {"type": "string", "minLength": 1, "maxLength": MAX_KEY},
            "value": {"type": "string", "minLength": 1, "maxLength": MAX_VALUE},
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

_TEXT = {"type": "string", "minLength": 1}
# The names and arguments are CrewAI's, since prompts written for it mention them.
DELEGATE = ToolSpec(
    name="delegate_work_to_coworker",
    description="Have a coworker do a task. They know only what you put in task and context.",
    parameters=object_of(
        {"coworker": _TEXT, "task": _TEXT, "context": {"type": "string"}}, ["coworker", "task"]
    ),
    effect="read",
)
ASK_COWORKER = ToolSpec(
    name="ask_question_to_coworker",
    description="Ask a coworker a question. They know only what you put in question and context.",
    parameters=object_of(
        {"coworker": _TEXT, "question": _TEXT, "context": {"type": "string"}},
        ["coworker", "question"],
    ),
    effect="read",
)
READ_RESULT = ToolSpec(
    name="read_result",
    description="Read on in a result that was cut or left out: from an offset, or from a text.",
    parameters=object_of(
        {"call": {"type": "integer"}, "offset": {"type": "integer", "minimum": 0}, "find": _TEXT},
        ["call"],
    ),
    effect="read",
)
FIND_TOOLS = ToolSpec(
    name="find_tools",
    description="Get more tools, if none of these fits. Say what you need to do.",
    parameters=object_of({"query": _TEXT}),
    effect="read",
)
SEARCH_KNOWLEDGE = ToolSpec(
    name="search_knowledge",
    description="Search the documents. Cite what you use by its file and place.",
    parameters=object_of({"query": _TEXT}),
    returns={"type": "array", "items": object_of(dict.fromkeys(("file", "place", "text"), _TEXT))},
    effect="read",
)
STOP = ToolSpec(
    name="stop_without_acting",
    description="Stop and change nothing, if acting would be wrong and no answer fits.",
    parameters=object_of({"reason": {"type": "string", "minLength": 1, "maxLength": 500}}),
    effect="read",
)
CANCEL_WAITING = ToolSpec(
    name="cancel_waiting_request",
    description=(
        "Cancel an earlier request that still waits for staff, if the user no longer wants it. "
        "Name the tool that it would call. `which` is needed only if several wait."
    ),
    parameters=object_of({"tool": _TEXT, "which": {"type": "integer", "minimum": 1}}, ["tool"]),
    effect="read",
)
HAND_OFF = "hand_off_conversation"
DELEGATION = (DELEGATE.name, ASK_COWORKER.name)
BUILT_IN = (
    *(t.name for t in (REMEMBER, ASK_USER, READ_RESULT, FIND_TOOLS, SEARCH_KNOWLEDGE, STOP)),
    *DELEGATION,
    HAND_OFF,
    CANCEL_WAITING.name,
)


def hand_off(roles: dict[str, str]) -> ToolSpec:
    """`roles` says what each is for."""
    listed = " ".join(f"{name}: {' '.join(about.split())}" for name, about in roles.items())
    return ToolSpec(
        name=HAND_OFF,
        description=f"Pass the conversation to the colleague whose work it is. {listed}",
        parameters=object_of({"to": {"enum": list(roles)}}),
        effect="read",
    )
