"""What `callsheet.yaml` and the files in `roles/` may say."""

import os
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from callsheet.base.personal import PersonalDataSetting
from callsheet.base.schemas import Schema
from callsheet.base.values import Frozen, Json, JsonObject, digest
from callsheet.contracts.fields import Count, Hook, Hooks, Name, Names, Seconds, Text, listed
from callsheet.contracts.flows import Schedule, WebhookEvent
from callsheet.contracts.plans import Planning
from callsheet.contracts.routes import Route, Routing
from callsheet.contracts.tools import ToolPolicy
from callsheet.roles.providers import MAX_TOKENS_TO_REASON, PROVIDERS, known_provider

_OWN_PARAMS = ("model", "messages", "tools", "tool_choice", "response_format", "stream", "n")


class Note(Frozen):
    text: Text


Knowledge = Annotated[list[Name | Note], BeforeValidator(listed)]
"""Files, folders and glob patterns, from the project's folder, or texts given in place."""


class RoleSpec(Frozen):
    role: Text
    goal: Text = ""
    backstory: Text = ""
    tools: Names = []
    llm: Name = "default"
    handoffs: Names = []
    allow_delegation: bool = False
    allow_code_execution: bool = False
    max_iter: Count | None = None
    max_execution_time: Seconds | None = None
    max_rpm: Count | None = None
    knowledge: Knowledge = []


class Budget(Frozen):
    steps: Count = 25
    seconds: Seconds = 600
    tokens: Count = 200_000


class ToolChoice(Frozen):
    above: Count = 15
    offer: Count = 8


class CrewSpec(Frozen):
    tasks: Annotated[Names, Field(min_length=1)]
    description: Text = ""
    process: Literal["sequential", "hierarchical", "planned"] = "sequential"
    agents: Names = []
    manager_agent: Name | None = None
    manager_llm: Name = "default"
    max_depth: Annotated[Count, Field(le=10)] = 3
    parallel: Annotated[Count, Field(le=100)] = 8
    planning: Planning = Planning()
    before_kickoff: Hooks = []
    after_kickoff: Hooks = []
    memory: bool = False
    summarize: bool = False
    tool_choice: ToolChoice | None = None
    ask_user: bool = False
    wait_seconds: Seconds | None = None
    budget: Budget = Budget()
    unavailable_reply: Text | None = None
    route: Route | None = None
    schedule: Schedule | None = None
    personal_data: PersonalDataSetting = None
    freeze_on: Annotated[
        list[Literal["failures", "fallbacks", "security"]], BeforeValidator(listed)
    ] = []


class Screen(Frozen):
    deny: Names = []
    classifier: Hook | None = None


class Range(Frozen):
    min: Count = 1
    max: Count = 16

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("'min' is above 'max'. Raise 'max'.")
        return self


class Replicas(Range):
    min: Annotated[int, Field(ge=0, strict=True)] = 1
    max: Count = 1
    target_requests: Count | None = None
    idle_seconds: Seconds = 300


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("This is not an HTTP address. Write it as http://127.0.0.1:8001/v1.")
    if parts.username or parts.password:
        raise ValueError("The address holds credentials. Keep those in the environment.")
    return url


def _extra_params(params: JsonObject) -> JsonObject:
    if taken := [name for name in _OWN_PARAMS if name in params]:
        raise ValueError(f"The runtime sets '{taken[0]}' itself. Remove it.")
    return params


HttpUrl = Annotated[Name, AfterValidator(_http_url)]
Variable = Annotated[Name, StringConstraints(pattern=r"^[A-Za-z_]\w*$")]


Headers = dict[str, Name]
Rate = Annotated[float, Field(ge=0, le=10**9, strict=True)]


class Price(Frozen):
    """For a million tokens."""

    input: Rate
    cached: Rate | None = None
    output: Rate


class ModelSpec(Frozen):
    """A model that Callsheet hosts (`source`), or one that it reaches (`provider`, `url`)."""

    source: Name | None = None
    engine: Literal["auto", "embedded", "vllm", "embedding"] = "auto"
    dtype: Literal["float16", "bfloat16", "float32"] | None = None
    replicas: Replicas = Replicas()
    narrow: bool = True
    tool_format: Literal["own", "json"] = "own"
    runtime_env: JsonObject = {}
    gpu: Name | None = None
    tensor_parallel: Count = 1
    engine_args: JsonObject = {}
    lora: Name | None = None

    url: Annotated[list[HttpUrl], BeforeValidator(listed), Field(min_length=1)] | None = None
    name: Name | None = None
    api_key_env: Variable | None = None
    provider: Annotated[Name, AfterValidator(known_provider)] | None = None
    region: Name | None = None
    headers: Headers = {}

    params: Annotated[JsonObject, AfterValidator(_extra_params)] = {}
    reasoning: Literal["off", "low", "medium", "high"] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_tokens: Count = 4096
    window: Annotated[Count, Field(ge=512)] | None = None
    timeout: Seconds = 300
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    fallback: Name | None = None
    price: Price | None = None
    takes: Annotated[list[Literal["image", "pdf"]], BeforeValidator(listed)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_room_to_reason(cls, given: Json) -> Json:
        if not (isinstance(given, dict) and (usual := PROVIDERS.get(str(given.get("provider"))))):
            return given
        room = MAX_TOKENS_TO_REASON.get(str(given.get("reasoning")), usual.max_tokens)
        return {"max_tokens": room} | given

    @property
    def has_sdk(self) -> bool:
        return bool(self.provider and PROVIDERS[self.provider].sdk)

    @property
    def real_name(self) -> str | None:
        """As its maker knows it, also once a hub's id has given way to a folder on this machine."""
        if not self.source:
            return self.name
        if cached := re.search(r"/models--([^/]+)/snapshots/", self.source):
            return cached[1].replace("--", "/")
        return os.path.basename(self.source) if os.path.isabs(self.source) else self.source

    @property
    def identity(self) -> str:
        """The same for models that can read each other's reasoning."""
        return f"{self.provider or ''}:{self.name}"

    @property
    def key_variable(self) -> str | None:
        """A provider's usual one is needed, except at a gateway or with AWS's credentials."""
        if self.api_key_env or not self.provider:
            return self.api_key_env
        usual, needed = PROVIDERS[self.provider].keys, not self.url and self.provider != "bedrock"
        return next(filter(os.environ.get, usual), usual[0] if needed else None)

    @property
    def variables(self) -> list[str]:
        """Those that a planner needs, apart from any in `headers`."""
        others = filter(os.environ.get, PROVIDERS[self.provider].variables if self.provider else ())
        return [*filter(None, [self.key_variable]), *others]

    @property
    def hosted(self) -> bool:
        return self.source is not None

    @property
    def urls(self) -> list[str]:
        usual = self.provider and PROVIDERS[self.provider].url
        return list(dict.fromkeys(listed(self.url or usual or ())))

    @property
    def servers(self) -> str:
        """The same for models whose calls compete for the same room."""
        keys = PLACEMENT_KEYS if self.hosted else set(URL_KEYS)
        return digest(self.model_dump(include=keys))[:16]


PLACEMENT_KEYS = {
    *("source", "dtype", "replicas", "runtime_env", "gpu", "tensor_parallel", "engine_args")
}
VLLM_KEYS = ("gpu", "tensor_parallel", "engine_args", "lora")
HOSTED_KEYS = (
    *("source", "engine", "dtype", "replicas", "narrow", "tool_format", "runtime_env"),
    *VLLM_KEYS,
)
URL_KEYS = ("url", "name", "api_key_env", "provider", "region", "headers")
SAMPLING_PARAMS = (
    *("temperature", "top_p", "top_k", "min_p", "logit_bias", "stop"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
"""With the limit on tokens, all that the embedded engine takes."""


Method = Annotated[
    Literal["GET", "HEAD", "OPTIONS", "PUT", "DELETE", "POST", "PATCH"],
    BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
]


class Auth(Frozen):
    """An `api_key` goes where the OpenAPI document says. Several go by their schemes' names."""

    token: Name | None = None
    api_key: Name | dict[str, Name] | None = None
    username: Name | None = None
    password: Name | None = None
    client_id: Name | None = None
    client_secret: Name | None = None
    token_url: HttpUrl | None = None
    scopes: Names = []
    params: dict[str, Name] = {}

    @model_validator(mode="after")
    def _whole(self) -> Self:
        kinds = [each for each in (self.token, self.username, self.client_id) if each]
        if kinds[1:] or not (kinds or self.api_key):
            raise ValueError(
                "It needs one way to sign in. Give 'token', 'username', 'client_id' or 'api_key'."
            )
        needs = dict.fromkeys(("client_secret", "token_url", "scopes", "params"), "client_id")
        for key, other in (needs | {"client_id": "client_secret", "password": "username"}).items():
            if getattr(self, key) and not getattr(self, other):
                raise ValueError(f"'{key}' goes with '{other}'. Add that.")
        return self

    @property
    def templates(self) -> dict[str, str]:
        """The texts that can hold a `${...}`."""
        keys = self.api_key if isinstance(self.api_key, dict) else {"": self.api_key}
        own = self.model_dump(
            include={"token", "username", "password", "client_id", "client_secret"}
        )
        own |= {f"api_key.{name}": key for name, key in keys.items()}
        return {name: text for name, text in own.items() if text}


class ToolEntry(ToolPolicy):
    """With a `url` it declares an HTTP tool. Without one, it sets the policy of an imported one."""

    url: HttpUrl | None = None
    method: Method = "GET"
    args: dict[str, Schema] = {}
    headers: Headers = {}
    auth: Auth | None = None
    returns: Schema = {}


class Toolset(Frozen):
    openapi: Name | None = None
    mcp: HttpUrl | None = None
    command: Names | None = None
    crewai: Name | None = None
    url: HttpUrl | None = None
    headers: Headers = {}
    auth: Auth | None = None
    fixed: dict[str, Name] = {}
    header_args: Names = []
    discovery_headers: Headers = {}
    env: dict[str, Name] = {}
    prefix: Annotated[str, StringConstraints(pattern=r"^([A-Za-z_]\w*)?$")] = ""
    trust_annotations: bool = False
    on_error: Literal["wait", "report"] = "wait"


class TenantLimits(Frozen):
    max_runs: Count = 2000
    runs_per_second: Count = 2000
    concurrency: Count | None = None
    max_waiting: Count = 200_000
    tokens_per_day: Count | None = None


class Service(Frozen):
    max_runs: Count = 5000
    each_tenant: TenantLimits = TenantLimits()
    tenants: dict[str, TenantLimits] = {}
    runs_per_runner: Count = 1000
    actors: Range = Range()
    gateways: Count = 1

    def limits_of(self, tenant: str) -> TenantLimits:
        own = self.tenants.get(tenant)
        return self.each_tenant.model_copy(update=own.model_dump(exclude_unset=True) if own else {})


class Webhook(Frozen):
    url: HttpUrl
    secret_env: Variable
    events: Annotated[list[WebhookEvent], BeforeValidator(listed)] = []

    @property
    def hears(self) -> frozenset[str]:
        """It always hears of waits and alerts, so that no list can silence those."""
        return frozenset({"run.waiting", "crew.alert", *self.events})


Days = Annotated[float, Field(ge=0, le=100_000, strict=True)]


def _index_url(url: str) -> str:
    if not re.fullmatch(r"sqlite:///[^:].*|postgres(ql)?(\+psycopg)?://.*|\$\{\w+\}", url):
        raise ValueError("Write postgresql://USER@HOST/DATABASE, sqlite:///FILE or ${VARIABLE}.")
    return url


class ArchiveSpec(Frozen):
    url: Name | None = None
    index: Annotated[str, AfterValidator(_index_url)] | None = None
    after_days: Days = 7
    retention_days: Days | None = None


class Memory(Frozen):
    """`lasting` holds glob patterns of the keys whose facts never fade."""

    embedder: Name | None = None
    lasting: Names = []


class Settings(Frozen):
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "default"
    models: dict[str, ModelSpec] = {}
    crews: dict[str, CrewSpec] = {}
    tools: dict[str, ToolEntry] = {}
    toolsets: dict[str, Toolset] = {}
    memory: Memory = Memory()
    knowledge: Knowledge = []
    screen: Screen = Screen()
    routing: Routing = Routing()
    service: Service = Service()
    webhook: Webhook | None = None
    archive: ArchiveSpec = ArchiveSpec()


class Choices(Frozen):
    """What loading a project depends on, apart from its files. Executors load it with the same.

    `fetched` holds what each toolset's server listed, so the tools that run are those that were
    checked, and an executor can start while a server is down.
    """

    model: str | None = None
    fetched: JsonObject = {}
