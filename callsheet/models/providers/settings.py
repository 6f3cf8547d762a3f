"""A request's fields as the library's settings."""

from callsheet.base.values import JsonObject, digest
from callsheet.contracts.fields import listed
from callsheet.contracts.scheduling import REFUSED
from callsheet.models.client import ModelError
from callsheet.models.providers.sdks import Sdk

_OURS = ("model", "messages", "tools", "reasoning_effort")
_RENAMED = {"stop": "stop_sequences", "max_completion_tokens": "max_tokens"}
_CLAUDE_BUDGETS = {"high": 16_384, "medium": 10_000, "low": 2048, "minimal": 1024}


def settings_of(sdk: Sdk, body: JsonObject, caching: bool) -> JsonObject:
    settings: JsonObject = sdk.fixed | dict.fromkeys(sdk.caching if caching else (), True)
    if sdk.cache_key and caching:
        settings[sdk.cache_key] = digest(body["messages"][0], body.get("tools"))
    for given in (name for name in body if name not in _OURS):
        name, value = _RENAMED.get(given, given), body[given]
        if name == sdk.extra:
            settings[name] = settings.get(name, {}) | value
        elif name in sdk.settings.__annotations__:
            settings[name] = listed(value) if given == "stop" else value
        elif sdk.extra:
            settings[sdk.extra] = settings.get(sdk.extra, {}) | {name: value}
        else:
            raise ModelError(REFUSED, f"Its provider has no '{name}'. Remove that from 'params'.")
    if effort := body.get("reasoning_effort"):
        settings["thinking"] = effort != "none" and effort
    return _for_claude(sdk, settings) if "claude" in sdk.model.model_name else settings


def _for_claude(sdk: Sdk, settings: JsonObject) -> JsonObject:
    """It refuses a `temperature` while it thinks, and a budget that the reply has no room for."""
    if (level := settings.get("thinking")) not in _CLAUDE_BUDGETS:
        return settings
    profile, system = dict(sdk.model.profile), sdk.model.system
    if system != "openrouter" and not profile.get(f"{system}_supports_adaptive_thinking"):
        most = min(_CLAUDE_BUDGETS[level], settings["max_tokens"] * 3 // 4)
        level = next((name for name, budget in _CLAUDE_BUDGETS.items() if budget <= most), False)
    kept = {k: v for k, v in settings.items() if not (level and k in ("temperature", "top_k"))}
    return kept | {"thinking": level}
