"""How a hosted model was trained to call tools and to reason, as its chat template shows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from callsheet.base.screening import fenced
from callsheet.base.values import Json, JsonObject, loads
from callsheet.roles.settings import ModelSpec


@dataclass(frozen=True)
class ToolFormat:
    """A call is `opening`, a JSON object with its name and arguments, and `closing`."""

    name: str
    opening: str = ""
    closing: str = ""
    padding: str = ""
    arguments: str = "arguments"
    listed: bool = False  # The object stands in a list.
    separator: str = ""  # There is no object: this stands between the name and the arguments.
    structured: bool = False  # Its tokenizer takes earlier calls as `tool_calls`, not as text.
    hint: str = ""  # What its template tells the model only where there is no system message.

    @property
    def marks(self) -> set[str]:
        return {self.opening, self.closing, self.separator} - {""}

    def written(self, calls: Iterable[tuple[str, JsonObject]]) -> str:
        """Spaced as the model spaces it, so that what it has generated stays in the cache."""
        bodies = [_spaced({"name": name, self.arguments: args}) for name, args in calls]
        bodies = [f"[{', '.join(bodies)}]"] if self.listed else bodies
        ends = self.opening + self.padding, self.padding + self.closing
        return "\n".join(body.join(ends) for body in bodies)

    def calls_in(self, text: str) -> list[Json]:
        """As a message's `tool_calls`. The other formats are ones that every reply is read for."""
        if not (self.listed or self.separator):
            return []
        found: list[Json] = []
        for body in text.split(self.opening)[1:]:
            if self.separator:
                name, _, arguments = body.partition(self.separator)
                found.append({"name": name.strip(), "arguments": arguments})
                continue
            try:
                found += listed if isinstance(listed := loads(body), list) else [listed]
            except ValueError:
                found.append(None)
        return [{"function": each} for each in found]


def _spaced(value: Json) -> str:
    """With the escapes of `fenced`, which a round trip through a parser would undo."""
    return re.sub(r'("(?:[^"\\]|\\.)*")|([,:])', lambda m: m[1] or f"{m[2]} ", fenced(value))


HERMES = ToolFormat("hermes", "<tool_call>", "</tool_call>", padding="\n")
GRANITE = ToolFormat(
    "granite",
    "<|tool_call|>",
    listed=True,
    hint="To use a tool, reply with <|tool_call|> and a JSON list of the call, and nothing else.",
)
LLAMA = ToolFormat("llama", arguments="parameters")
MISTRAL_LIST = ToolFormat("mistral_list", "[TOOL_CALLS]", listed=True, structured=True)
MISTRAL = ToolFormat("mistral", "[TOOL_CALLS]", separator="[ARGS]", structured=True)
FORMATS = {each.name: each for each in (HERMES, GRANITE, LLAMA, MISTRAL_LIST, MISTRAL)}
_IN_TEMPLATE = {
    HERMES: re.compile(r'<tool_call>(?:\\n|\s)*\{\\?"name'),
    GRANITE: re.compile(r"<\|tool_call\|> followed by a JSON list"),
    LLAMA: re.compile(r'\{"name": function name, "parameters"'),
}
_MISTRAL_SEPARATES_FROM = 11
_THINK, _MISTRAL_THINK = ("<think>", "</think>"), ("[THINK]", "[/THINK]")
_THOUGHT_SHARE = {"off": 0.125, "low": 0.125, "medium": 0.375, "high": 0.75}


@dataclass(frozen=True)
class Traits:
    """What a request has to know of a hosted model."""

    tools: ToolFormat | None = None
    tokens: dict[str, int] = field(default_factory=dict)  # Its marks, each one token.
    thought: tuple[str, str] | None = None  # The marks around reasoning, for our grammar.
    switch: bool = False  # Its template takes `enable_thinking`.
    efforts: tuple[str, ...] = ()  # The values of `reasoning_effort` that it takes.
    always_reasons: bool = False
    xgrammar: bool = False


PLAIN = Traits()


def traits_of(facts: JsonObject, model: ModelSpec) -> Traits:
    """`facts` is what the model's engine has read from its tokenizer and its own settings."""
    template, tokens, efforts = facts["template"], facts["tokens"], tuple(facts.get("efforts", ()))
    tools = next((each for each, sign in _IN_TEMPLATE.items() if sign.search(template)), None)
    if version := facts.get("mistral"):
        tools = MISTRAL if version >= _MISTRAL_SEPARATES_FROM else MISTRAL_LIST
    switch, ours = "enable_thinking" in template, facts["lark"]
    opened = template.rpartition("add_generation_prompt")[2]
    always = not switch and _THINK[0] in opened and _THINK[1] not in opened
    thought = _THINK if always or (switch and _THINK[1] in template) else None
    thought = _MISTRAL_THINK if version and efforts else thought
    if not ours or facts.get("parses_reasoning") or not tokens.keys() >= set(thought or ()):
        thought = None
    if not (ours and tools and tokens.keys() >= tools.marks and model.tool_format == "own"):
        tools = None
    return Traits(
        tools=tools,
        tokens={mark: tokens[mark] for mark in (*(tools.marks if tools else ()), *(thought or ()))},
        thought=thought,
        switch=switch,
        efforts=efforts,
        always_reasons=always or (bool(facts.get("parses_reasoning")) and not switch),
        xgrammar=facts.get("xgrammar", False),
    )


@dataclass(frozen=True)
class Reasoning:
    """What one request asks for: fields for its body, and the share of the reply to think in."""

    fields: JsonObject
    share: float


def reasoning_for(traits: Traits, model: ModelSpec, wanted: bool = True) -> Reasoning:
    """Off, unless the project asks for it or the model cannot do without."""
    given = model.params.get("chat_template_kwargs") or {}
    asked = given.get("enable_thinking") or model.params.get("reasoning_effort", "none") != "none"
    level = model.reasoning or ("high" if asked else None)
    level = level if wanted else "off"
    on, fields = level not in (None, "off"), dict[str, Json]()
    if traits.switch:
        fields["chat_template_kwargs"] = given | {"enable_thinking": on}
    if (efforts := traits.efforts) and "reasoning_effort" not in model.params:  # The nearest.
        nearest = (level, "high", "medium") if on else ("none", level and "low")
        fields |= next(({"reasoning_effort": each} for each in nearest if each in efforts), {})
    if traits.always_reasons or (on and (traits.switch or traits.efforts)):
        return Reasoning(fields, _THOUGHT_SHARE[level or "high"])
    return Reasoning(fields, 0)


def as_message(message: JsonObject, traits: Traits, thinking: bool, own: bool) -> JsonObject:
    """A reply without its reasoning, and with its calls where any model's are."""
    if not isinstance(text := message.get("content"), str):
        return message
    if thinking and traits.thought:
        before, closed, rest = text.partition(traits.thought[1])
        text = rest if closed else before
    calls = own and traits.tools and traits.tools.calls_in(text)
    return message | {"content": text} | ({"tool_calls": calls} if calls else {})
