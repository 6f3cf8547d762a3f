"""Each provider's official client. None tries again by itself, since the runtime does."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic_ai.models import Model

from callsheet.base.values import JsonObject
from callsheet.roles.settings import ModelSpec

_NO_KEY = "none"  # For a gateway that takes none. Given no key, an SDK would look for another.
_OLDER_OPENAI = re.compile(r"gpt-[34]|chat")
_REASONS = {
    "supports_thinking": True,
    "openai_supports_reasoning": True,
    "openai_reasoning_enabled_by_default": True,
    "openai_supports_reasoning_effort_none": True,
    "openai_supports_encrypted_reasoning_content": True,
    "openai_supports_phase": True,
}
_BEDROCK_CALLS = 1000


@dataclass(frozen=True)
class Account:
    spec: ModelSpec
    key: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @property
    def name(self) -> str:
        return self.spec.name or ""

    @property
    def url(self) -> str | None:
        return next(iter(self.spec.urls), None)

    def options(self, http: Any, url: str | None = None) -> JsonObject:
        """The SDKs of OpenAI, Anthropic and Groq take the same."""
        return {
            "api_key": self.key or _NO_KEY,
            "base_url": url or self.url,
            "default_headers": self.headers,
            "max_retries": 0,
            "timeout": 2 * self.spec.timeout,  # The planner's own comes first.
            "http_client": http(follow_redirects=False),
        }


@dataclass(frozen=True)
class Sdk:
    """`caching` has the settings that ask for a prompt cache, and `cache_key` one for its name."""

    model: Model
    close: Callable[[], Awaitable[object]]
    settings: type
    extra: str | None = "extra_body"  # The setting that takes fields which the library lacks.
    fixed: JsonObject = field(default_factory=dict)
    caching: tuple[str, ...] = ()
    cache_key: str | None = None
    plain: Model | None = None  # In case `model` is wrongly taken to reason.


def _caching(provider: str) -> tuple[str, ...]:
    parts = ("tool_definitions", "instructions", "messages")
    return tuple(f"{provider}_cache_{part}" for part in parts)


def _responses(account: Account, kind: Any, url: str | None = None) -> Sdk:
    """A model that the library does not know is newer than it, and so it reasons."""
    from openai import AsyncOpenAI, DefaultAioHttpClient
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings

    client = AsyncOpenAI(**account.options(DefaultAioHttpClient, url))
    provider = kind(openai_client=client)
    model = plain = OpenAIResponsesModel(account.name, provider=provider)
    if not (plain.profile.get("supports_thinking") or _OLDER_OPENAI.search(account.name)):
        model = OpenAIResponsesModel(account.name, provider=provider, profile=cast(Any, _REASONS))
    return Sdk(
        model,
        client.close,
        OpenAIResponsesModelSettings,
        fixed={"openai_store": False},  # What a provider has stored cannot be erased from here.
        cache_key="openai_prompt_cache_key",
        plain=plain,
    )


def _openai(account: Account) -> Sdk:
    from pydantic_ai.providers.openai import OpenAIProvider

    return _responses(account, OpenAIProvider)


def _azure(account: Account) -> Sdk:
    from pydantic_ai.providers.azure import AzureProvider

    if not (endpoint := account.url or os.environ.get("AZURE_OPENAI_ENDPOINT")):
        raise LookupError("It has no 'url', and AZURE_OPENAI_ENDPOINT is not set")
    resource = re.sub(r"/openai(?:/.*)?$|/$", "", endpoint.partition("?")[0])
    return _responses(account, AzureProvider, f"{resource}/openai/v1/")


def _openrouter(account: Account) -> Sdk:
    from openai import AsyncOpenAI, DefaultAioHttpClient
    from pydantic_ai.models.openrouter import OpenRouterModel, OpenRouterModelSettings
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = AsyncOpenAI(**account.options(DefaultAioHttpClient))
    model = OpenRouterModel(account.name, provider=OpenRouterProvider(openai_client=client))
    return Sdk(
        model,
        client.close,
        OpenRouterModelSettings,
        fixed={"extra_body": {"transforms": []}},  # Or it would cut a long prompt in silence.
        caching=_caching("openrouter"),
    )


def _anthropic(account: Account) -> Sdk:
    from anthropic import AsyncAnthropic, DefaultAioHttpClient
    from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(**account.options(DefaultAioHttpClient))
    model = AnthropicModel(account.name, provider=AnthropicProvider(anthropic_client=client))
    return Sdk(model, client.close, AnthropicModelSettings, caching=_caching("anthropic"))


def _groq(account: Account) -> Sdk:
    from groq import AsyncGroq, DefaultAioHttpClient
    from pydantic_ai.models.groq import GroqModel, GroqModelSettings
    from pydantic_ai.providers.groq import GroqProvider

    client = AsyncGroq(**account.options(DefaultAioHttpClient))
    model = GroqModel(account.name, provider=GroqProvider(groq_client=client))
    return Sdk(model, client.close, GroqModelSettings)


def _pooled(account: Account) -> Any:
    from httpx_aiohttp.httpx2 import Httpx2AiohttpClient

    return Httpx2AiohttpClient(headers=account.headers, timeout=2 * account.spec.timeout)


def _google(account: Account) -> Sdk:
    from pydantic_ai.models.google import GoogleModel, GoogleModelSettings
    from pydantic_ai.providers.google import GoogleProvider

    http = _pooled(account)
    provider = GoogleProvider(
        api_key=account.key or _NO_KEY, http_client=http, base_url=account.url
    )
    return Sdk(GoogleModel(account.name, provider=provider), http.aclose, GoogleModelSettings, None)


def _mistral(account: Account) -> Sdk:
    from mistralai.client import Mistral
    from pydantic_ai.models.mistral import MistralModel, MistralModelSettings
    from pydantic_ai.providers.mistral import MistralProvider

    http = _pooled(account)
    client = Mistral(
        api_key=account.key or _NO_KEY,
        server_url=account.url,
        async_client=http,
        timeout_ms=int(2000 * account.spec.timeout),
    )
    model = MistralModel(account.name, provider=MistralProvider(mistral_client=client))
    return Sdk(model, http.aclose, MistralModelSettings, None, cache_key="mistral_prompt_cache_key")


def _bedrock(account: Account) -> Sdk:
    """Without a key, boto3 signs with the credentials that it finds."""
    import boto3
    from anyio import to_thread
    from botocore import UNSIGNED
    from botocore.config import Config
    from pydantic_ai.models.bedrock import BedrockConverseModel, BedrockModelSettings
    from pydantic_ai.providers.bedrock import BedrockProvider

    config = Config(
        retries={"total_max_attempts": 1},
        read_timeout=account.spec.timeout,
        max_pool_connections=_BEDROCK_CALLS,
        signature_version=UNSIGNED if account.key else None,
    )
    region = account.spec.region or os.environ.get("AWS_REGION")
    client = boto3.Session(region_name=region).client(
        "bedrock-runtime", endpoint_url=account.url, config=config
    )
    headers = account.headers | ({"Authorization": f"Bearer {account.key}"} if account.key else {})

    def add_headers(params: JsonObject, **_: object) -> None:
        params["headers"].update(headers)

    client.meta.events.register("before-call.bedrock-runtime", add_headers)
    return Sdk(
        BedrockConverseModel(account.name, provider=BedrockProvider(bedrock_client=client)),
        lambda: to_thread.run_sync(client.close),
        BedrockModelSettings,
        "bedrock_additional_model_requests_fields",
        caching=_caching("bedrock"),
    )


def allow_threads() -> None:
    """boto3 blocks a thread for each call, and this loop's usual 40 would be the limit."""
    from anyio import to_thread

    to_thread.current_default_thread_limiter().total_tokens = _BEDROCK_CALLS


BUILDERS: dict[str, Callable[[Account], Sdk]] = {
    "openai": _openai,
    "azure": _azure,
    "openrouter": _openrouter,
    "anthropic": _anthropic,
    "groq": _groq,
    "google": _google,
    "mistral": _mistral,
    "bedrock": _bedrock,
}
