"""From the ways that CrewAI names a model to one of a project's `models`."""

import os
import re
from typing import Any

from callsheet.base.values import JsonObject, digest

_PROVIDERS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "nvidia_nim": ("https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY"),
    "ollama": ("http://localhost:11434/v1", "OLLAMA_API_KEY"),
    "hosted_vllm": ("http://localhost:8000/v1", "VLLM_API_KEY"),
}
_ALIASES = {"google": "gemini", "claude": "anthropic", "ollama_chat": "ollama"}
_URL_VARIABLES = {
    "openai": ("BASE_URL", "OPENAI_API_BASE", "OPENAI_BASE_URL"),
    "ollama": ("OLLAMA_HOST", "API_BASE"),
    "hosted_vllm": ("VLLM_BASE_URL",),
}
_SAME = ("temperature", "max_tokens", "timeout")
_PARAMS = (
    *("top_p", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("max_completion_tokens", "reasoning_effort", "logit_bias"),
)
_ADDRESS = ("model", "provider", "base_url", "api_base", "api_key")
CREWAI_DEFAULT = "gpt-6-luna"


def _from_environment(*names: str) -> str | None:
    return next((os.environ[name].strip() for name in names if os.environ.get(name)), None)


def as_mapping(llm: Any) -> JsonObject:
    if llm is None:
        return {
            "model": _from_environment("MODEL", "MODEL_NAME", "OPENAI_MODEL_NAME") or CREWAI_DEFAULT
        }
    if isinstance(llm, str):
        return {"model": llm.strip()}
    given = llm if isinstance(llm, dict) else getattr(llm, "given", None)
    if given is None:
        given = {key: getattr(llm, key, None) for key in (*_ADDRESS, *_SAME, *_PARAMS)}
    model = given.get("model") or given.get("model_name") or given.get("deployment_name") or ""
    kept = {key: value for key, value in given.items() if value not in (None, [], {}, "")}
    return kept | {"model": str(model).strip()}


def own_class(llm: Any) -> str | None:
    """Its name, if it is a project's subclass of CrewAI's `BaseLLM`."""
    packages = [each.__module__.partition(".")[0] for each in type(llm).__mro__]
    is_own = "crewai" in packages and packages[0] not in ("crewai", "callsheet")
    return type(llm).__name__ if is_own else None


def unused_keys(llm: JsonObject) -> list[str]:
    return [key for key in llm if key not in (*_ADDRESS, *_SAME, *_PARAMS, "model_name")]


def model_of(llm: JsonObject) -> JsonObject:
    """Raises ValueError if it is not known to speak OpenAI's protocol."""
    prefix, slash, rest = llm["model"].partition("/")
    prefix = _ALIASES.get(prefix, prefix)
    url = llm.get("base_url") or llm.get("api_base")
    provider, name = llm.get("provider"), llm["model"]
    if slash and prefix in _PROVIDERS and provider in (None, prefix):
        provider, name = prefix, rest
    elif not provider and not url:
        family = re.match("claude|gemini", name)
        provider = prefix if slash else _ALIASES.get(family[0], family[0]) if family else "openai"
    provider = _ALIASES.get(provider or "", provider or "openai")
    if provider not in _PROVIDERS or not name:
        raise ValueError(f"'{llm['model']}' is not at a server that is known to speak OpenAI's API")
    default_url, variable = _PROVIDERS[provider]
    usual = (f"{provider.upper()}_BASE_URL", f"{provider.upper()}_API_BASE")
    url = url or _from_environment(*_URL_VARIABLES.get(provider, ()), *usual) or default_url
    if provider == "anthropic":  # Its own SDK takes a base without the version.
        url = f"{url.rstrip('/').removesuffix('/v1')}/v1"
    if provider == "ollama":
        url = f"{'' if '://' in url else 'http://'}{url.rstrip('/').removesuffix('/v1')}/v1"
    model = {"url": url, "name": name} | {key: llm[key] for key in _SAME if key in llm}
    params = {key: llm[key] for key in _PARAMS if key in llm}
    if url == _PROVIDERS["openai"][0]:  # Its newer models refuse `max_tokens`.
        params.setdefault("max_completion_tokens", model.pop("max_tokens", 16_000))
    if key := llm.get("api_key"):
        model["api_key_env"] = variable_holding(str(key), variable)
    elif os.environ.get(variable) or (url == default_url and url.startswith("https")):
        model["api_key_env"] = variable
    return model | ({"params": params} if params else {})


def variable_holding(secret: str, likely: str = "") -> str:
    """Settings name a secret and never hold it, so one that was written in code is given a name."""
    # A short value may be another variable's by chance.
    for name in (likely, *(sorted(os.environ) if len(secret) >= 8 else ())):
        if os.environ.get(name) == secret:
            return name
    name = f"CREWAI_SECRET_{digest(secret)[:6].upper()}"
    os.environ[name] = secret
    return name
