"""What a call has cost, by the project's `price` or else by the list in genai-prices."""

from callsheet.base.values import Json, JsonObject
from callsheet.roles.settings import ModelSpec


def cached_tokens(usage: JsonObject) -> int:
    """As OpenAI and vLLM name them, or else DeepSeek or Kimi."""
    named = _detail(usage, "cached_tokens") or usage.get("prompt_cache_hit_tokens")
    return _count(named or usage.get("cached_tokens"))


def cost_of(model: ModelSpec, completion: JsonObject, prompt: int, output: int) -> float | None:
    if not (model.price or model.provider):
        return None
    usage = completion.get("usage") or {}
    cached = min(cached_tokens(usage), prompt)
    if price := model.price:
        rate = price.input if price.cached is None else price.cached
        return ((prompt - cached) * price.input + cached * rate + output * price.output) / 1e6
    if model.provider == "openrouter" and isinstance(billed := usage.get("cost"), int | float):
        return float(billed)
    from genai_prices import Usage, calc_price

    used = Usage(
        input_tokens=prompt,
        cache_read_tokens=cached,
        cache_write_tokens=min(_count(_detail(usage, "cache_write_tokens")), prompt - cached),
        output_tokens=output,
    )
    listed = "aws" if model.provider == "bedrock" else model.provider
    for name in (completion.get("model"), model.name):  # An alias or a deployment is in no list.
        try:
            return float(calc_price(used, str(name), provider_id=listed).total_price)
        except (LookupError, ValueError):
            continue
    return None


def _detail(usage: JsonObject, name: str) -> Json:
    details = usage.get("prompt_tokens_details")
    return details.get(name) if isinstance(details, dict) else None


def _count(value: Json) -> int:
    return max(0, value) if isinstance(value, int) else 0
