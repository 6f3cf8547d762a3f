"""A project as a service holds it: checked, and without its code."""

from functools import cached_property

from callsheet.base.values import Frozen, digest
from callsheet.roles.definition import CompiledProject, Definition
from callsheet.roles.settings import Choices, Settings

ROSTER = "roster"


class Release(Frozen):
    """The tools are in a `bundle` in Redis or, for a service on one machine, in a `folder`."""

    settings: Settings
    crews: dict[str, str]
    choices: Choices
    host: str
    port: int
    folder: str | None = None
    bundle: str | None = None
    requirements: list[str] = []

    @classmethod
    def of(cls, compiled: CompiledProject, **rest: object) -> "Release":
        crews = {name: each.text for name, each in compiled.crews.items()}
        return cls.model_validate(
            {"settings": compiled.settings, "crews": crews, "choices": compiled.choices, **rest}
        )

    @cached_property
    def compiled(self) -> CompiledProject:
        crews = {name: Definition.from_text(text) for name, text in self.crews.items()}
        return CompiledProject(None, self.settings, crews, {})

    @property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json"))

    @property
    def application(self) -> str:
        return f"callsheet.{self.settings.name}"


class Roster(Frozen):
    """What the supervisor on duty last saw. `trouble` is why no run could be served now."""

    actors: dict[str, int]
    coroutines: dict[str, int] = {}
    replicas: dict[str, int]
    trouble: str | None
