"""How a free-text message is matched to a crew and its inputs. Patterns take linear time."""

from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from callsheet.base.excerpts import is_whole
from callsheet.base.values import Frozen
from callsheet.contracts.fields import Name, Text, listed

MAX_MESSAGE = 10_000
MAX_EXAMPLES = 5000
ANY_LANGUAGE, ENGLISH = "(examples)", "(English examples)"
EMBEDDERS = {
    ANY_LANGUAGE: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ENGLISH: "sentence-transformers/all-MiniLM-L6-v2",
}


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.case_sensitive, options.log_errors = False, False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        raise ValueError(f"The pattern is not valid ({why}). Write it in RE2's syntax.") from None


Pattern = Annotated[Name, AfterValidator(lambda text: _compiled(text) and text)]
Example = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


class InputRoute(Frozen):
    find: Pattern | None = None
    ask: Text | None = None
    from_conversation: bool = False


class Route(Frozen):
    patterns: Annotated[list[Pattern], BeforeValidator(listed)] = []
    examples: Annotated[list[Example], BeforeValidator(listed)] = []
    inputs: dict[str, InputRoute] = {}


class Routing(Frozen):
    llm: Name | None = None
    embedder: Name | None = None
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.5
    ask: Text = "I am not sure what you need. Could you say it another way?"
    choose: Text = "Please choose one of these, by its number:"

    @property
    def embedders(self) -> list[str]:
        """For examples: one for every language and, by default, one for English."""
        return [self.embedder] if self.embedder else list(EMBEDDERS)


def matches(route: Route, text: str) -> bool:
    return any(_compiled(pattern).search(text) for pattern in route.patterns)


def found_in(pattern: str, text: str) -> list[str]:
    """Each different match, or its first group. A part of a longer word or number is none."""
    found = {}
    for match in _compiled(pattern).finditer(text):
        start, end = match.span(min(1, match.re.groups))
        if start < end and is_whole(text, start, end):
            found[text[start:end].strip()] = True
    return list(found)
