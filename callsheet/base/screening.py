"""Screen: characters that hide text from people, and text that poses as a prompt's structure."""

import json
import re

from callsheet.base.values import Json, dumps, map_leaves

_HIDDEN = "[\u202a-\u202e\u2066-\u2069\u200b\ufeff\U000e0000-\U000e007f]"
# The flags of England, Scotland and Wales are the only emoji that are spelt with tag characters.
_FLAGS = "|".join(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{name}\x7f")
    for name in ("eng", "sct", "wls")
)
_STRIPPED = re.compile(f"({_FLAGS})|{_HIDDEN}")
# A chat template's marks. A search for each by itself is five times as quick as one for both.
_TAG = re.compile(r"<(?=[|｜][\w▁]{1,40}[|｜]>|/?tool_(?:call|response)>|(?:start|end)_of_turn>)")
_BRACKET = re.compile(r"\[(?=/?(?:INST|TOOL_CALLS|TOOL_RESULTS)\])")
_ESCAPED = re.compile(f"{_HIDDEN}|{_TAG.pattern}|{_BRACKET.pattern}")


def stripped(value: Json) -> tuple[Json, int]:
    """A user's value without hidden characters, and how many it had."""
    count = 0

    def strip(leaf: Json) -> Json:
        nonlocal count
        if not isinstance(leaf, str) or leaf.isascii():
            return leaf
        count += len(leaf) - len(kept := _STRIPPED.sub(r"\1", leaf))
        return kept

    return map_leaves(value, strip), count


def fenced(value: Json) -> str:
    """The same JSON, escaped so that no tokenizer or chat template finds structure in it."""

    def escaped(match: re.Match[str]) -> str:
        return f"\\u{ord(match[0]):04x}" if match[0].isascii() else json.dumps(match[0])[1:-1]

    return _ESCAPED.sub(escaped, dumps(value))


def defused(text: str) -> str:
    """For prose, where nothing can be escaped: a chat template's marks are parted by a space."""
    return _TAG.sub("< ", _BRACKET.sub("[ ", text))
