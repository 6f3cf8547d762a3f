"""What each route asks of a key. A route that is not listed here is refused to every key.

Which runs a key then finds, and how much of them, is asked of its Grant by its backend.
"""

from collections.abc import Callable
from dataclasses import dataclass

from fastapi import Request

from callsheet.base.errors import PermissionDenied
from callsheet.contracts.access import Right
from callsheet.serve.gateway.auth import OPEN_PATHS, RequestContext


@dataclass(frozen=True)
class Rule:
    """A key needs one of the `rights`, if there are any. Unless `when`, it is told `otherwise`."""

    rights: tuple[Right, ...] = ()
    when: Callable[[RequestContext, Request], bool] = lambda *_: True
    otherwise: str = ""


def _operates_crew(context: RequestContext, request: Request) -> bool:
    return context.key.is_operator and context.key.has_crew(request.path_params["crew"])


def _operates_service(context: RequestContext, _: Request) -> bool:
    return context.key.is_operator and context.key.crews is None


def _has_every_crew(context: RequestContext, _: Request) -> bool:
    return context.crews.keys() == context.compiled.crews.keys()


def _shares_facts(context: RequestContext, _: Request) -> bool:
    """A user's facts belong to all the crews that have memory."""
    return context.key.crews is None or any(each.crew.memory for each in context.crews.values())


_LIMITED = "This key is limited to crews that may not do this."
ANY_KEY, RUN, READ = Rule(), Rule(("run",)), Rule(("read",))
METRICS, ADMIN = Rule(("metrics",)), Rule(("admin",))
FREEZE = Rule(
    ("admin",),
    _operates_crew,
    "Freezing affects every tenant, so it needs an admin key of the default tenant, for that crew.",
)
READ_FACTS = Rule(("read",), _shares_facts, _LIMITED)
WRITE_FACTS = Rule(("run",), _shares_facts, _LIMITED)
FORGET = Rule(("run",), _has_every_crew, _LIMITED)
ERASE = Rule(("admin",), lambda context, _: context.key.crews is None, _LIMITED)
VERSIONS = Rule(
    ("metrics", "admin"),
    lambda context, _: "metrics" in context.key.rights or context.key.is_operator,
    "This key lacks the right 'metrics'.",
)
ROLLBACK = Rule(
    ("admin",),
    _operates_service,
    "A rollback affects every tenant and crew, so it needs an admin key of the default tenant.",
)
REINDEX = Rule(
    ("admin",),
    _operates_service,
    "The index has every tenant and crew, so this needs an admin key of the default tenant.",
)

RULES = {
    "POST /v1/runs": RUN,
    "GET /v1/runs": READ,
    "GET /v1/runs/{run_id}": READ,
    "GET /v1/runs/{run_id}/trace": READ,
    "GET /v1/runs/{run_id}/events": READ,
    "GET /v1/runs/{run_id}/stream": Rule(("run", "read")),
    "GET /v1/runs/{run_id}/timeline": READ,
    "GET /v1/runs/{run_id}/timeline/{seq}": READ,
    "GET /v1/runs/{run_id}/journal": READ,
    "GET /v1/runs/{run_id}/conversation": READ,
    "GET /v1/runs/{run_id}/files/{sha256}": READ,
    "GET /v1/runs/{run_id}/waits/{wait_id}": READ,
    "GET /v1/inbox": READ,
    "POST /v1/runs/{run_id}/cancel": RUN,
    "POST /v1/runs/{run_id}/resume": Rule(("run", "approve")),
    "POST /v1/runs/{run_id}/feedback": RUN,
    "GET /v1/usage": Rule(("read", "metrics")),
    "POST /v1/index/rebuild": REINDEX,
    "POST /v1/events": RUN,
    "GET /v1/schedules": READ,
    "GET /v1/me": ANY_KEY,
    "GET /v1/crews": ANY_KEY,
    "GET /v1/crews/{name}": READ,
    "POST /v1/crews/{crew}/freeze": FREEZE,
    "POST /v1/crews/{crew}/release": FREEZE,
    "GET /v1/models": ANY_KEY,
    "POST /v1/chat/completions": RUN,
    "POST /v1/responses": RUN,
    "GET /v1/responses/{response_id}": Rule(("run", "read")),
    "POST /v1/responses/{response_id}/cancel": RUN,
    "POST /v1/conversations": RUN,
    "GET /v1/conversations/{conversation}/items": READ,
    "POST /v1/ag-ui/{crew}": RUN,
    "POST /mcp": ANY_KEY,  # It refuses as a tool's error, in RequestContext.submit.
    "GET /v1/users/{user}/conversations": READ,
    "GET /v1/users/{user}/conversations/{conversation}": READ,
    "GET /v1/users/{user}/memory": READ_FACTS,
    "GET /v1/users/{user}/memory/{key}": READ_FACTS,
    "PUT /v1/users/{user}/memory/{key}": WRITE_FACTS,
    "DELETE /v1/users/{user}/memory/{key}": WRITE_FACTS,
    "DELETE /v1/users/{user}/memory": FORGET,
    "DELETE /v1/users/{user}": ERASE,
    "GET /v1/keys": ADMIN,
    "POST /v1/keys": ADMIN,
    "DELETE /v1/keys/{key_id}": ADMIN,
    "GET /v1/versions": VERSIONS,
    "POST /v1/rollback": ROLLBACK,
    "GET /metrics": METRICS,
    "GET /v1/health": METRICS,
    "GET /v1/health/samples": METRICS,
}
_OF_ALL_TENANTS = ("/v1/inbox", "/v1/schedules")
"""For the operator. So are the routes about one run, but none that a chat's front end calls."""


async def authorize(request: Request) -> None:
    if (path := request.scope["route"].path) in OPEN_PATHS:
        return
    if not (rule := RULES.get(f"{request.method} {path}")):
        raise PermissionDenied("No rule says who may use this route.")
    context: RequestContext = request.scope["context"]
    context.key.require(*rule.rights)
    if not rule.when(context, request):
        raise PermissionDenied(rule.otherwise)
    if path in _OF_ALL_TENANTS or "run_id" in request.path_params:
        context.backend.all_tenants = context.key.is_operator
