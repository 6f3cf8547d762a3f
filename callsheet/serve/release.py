"""A project as a service holds it: checked, and without its code."""

from functools import cached_property

from callsheet.base.values import Frozen, digest
from callsheet.roles.definition import CompiledProject, Definition
from callsheet.roles.settings import Choices, Settings
from callsheet.store.maintenance import GENERATION
from callsheet.store.store import Store

STATUS, STATUS_SECONDS = "roster", 10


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
    revision: str = ""  # Tells releases of one folder apart, whose code alone may differ.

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


class ServiceStatus(Frozen):
    """What the active generation last reported. `trouble` is why no run could be served now."""

    actors: dict[str, int]
    coroutines: dict[str, int] = {}
    replicas: dict[str, int]
    trouble: str | None
    cause: str = ""  # Of a model's failure to load. Unlike `trouble`, it is for operators alone.

    async def publish(self, store: Store) -> None:
        await store.maintenance.hold(STATUS, self.model_dump_json(), STATUS_SECONDS, force=True)

    @staticmethod
    async def withdraw(store: Store, generation: str) -> None:
        """Give the queue up, unless another generation has it by now."""
        if await store.maintenance.hold(GENERATION, generation, 0):
            await store.maintenance.hold(STATUS, "", 0, force=True)
