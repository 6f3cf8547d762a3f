"""Who may do what over HTTP."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from callsheet.contracts.runs import DEFAULT_TENANT, Label
from callsheet.contracts.values import Frozen

Right = Literal["run", "read", "approve", "metrics", "admin"]
RIGHTS: tuple[Right, ...] = get_args(Right)
EVERY_SCOPE = "*"


def holds(scopes: list[str], scope: str | None) -> bool:
    return scope is None or scope in scopes or EVERY_SCOPE in scopes


class Grant(Frozen):
    """`crews`, if given, are the only ones whose runs the key can start, see or touch."""

    name: Label
    tenant: Label = DEFAULT_TENANT
    rights: Annotated[list[Right], Field(min_length=1, max_length=20)] = ["run", "read"]
    crews: Annotated[list[Label], Field(max_length=1000)] | None = None
    scopes: Annotated[list[Label], Field(max_length=100)] = []

    def reaches(self, tenant: str, crew: str) -> bool:
        """Until it is routed, a limited key's run has the names of all its crews, as "a|b"."""
        named = self.crews is None or all(each in self.crews for each in crew.split("|"))
        return named and tenant == self.tenant


class ApiKey(Grant):
    id: str


class NewKey(ApiKey):
    secret: str
