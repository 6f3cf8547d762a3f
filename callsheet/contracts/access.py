"""Who may do what over HTTP."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from callsheet.contracts.runs import DEFAULT_TENANT, Label
from callsheet.contracts.values import Frozen

Right = Literal["run", "read", "approve", "metrics", "admin"]
RIGHTS: tuple[Right, ...] = get_args(Right)


class Grant(Frozen):
    """`crews`, if given, are the only ones whose runs the key can start, see or touch."""

    name: Label
    tenant: Label = DEFAULT_TENANT
    rights: Annotated[list[Right], Field(min_length=1, max_length=20)] = ["run", "read"]
    crews: Annotated[list[Label], Field(max_length=1000)] | None = None

    def reaches(self, tenant: str, crew: str) -> bool:
        return tenant == self.tenant and (self.crews is None or crew in self.crews)


class ApiKey(Grant):
    id: str


class NewKey(ApiKey):
    secret: str
