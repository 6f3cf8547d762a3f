"""The words in which a user is shown a call, and what counts as their yes. Code makes both."""

import contextlib
import re
from collections.abc import Callable, Sequence
from decimal import Decimal

from callsheet.base.exact import as_json
from callsheet.base.screening import fenced
from callsheet.base.templates import render, template_paths
from callsheet.base.values import Json, JsonObject, map_leaves, same
from callsheet.contracts.chat.conversations import Language
from callsheet.contracts.rules import is_false
from callsheet.contracts.runs import ShownCall
from callsheet.contracts.subjects import name_words, number_in
from callsheet.contracts.tools import ToolSpec
from callsheet.engine.policy import notices

SECONDS = 30 * 60
_YES = (
    "y|yes|yeah|yep|yup|ok|okay|sure|alright|all right|correct|absolutely|certainly|of course"
    "|(?:i )?(?:agree|confirm)|agreed|confirmed|(?:sounds|looks) (?:good|great|fine)"
    "|(?:that|this) works(?: for me)?|(?:works for|fine (?:by|with)) me"
    "|(?:that|everything)(?: is|'s| looks| sounds) (?:right|correct|fine|good)"
    "|(?:please |let's |i(?:'d| would) like to )?"
    "(?:(?:go ahead|proceed)(?: with (?:it|that))?|do it)"
    "|please do|ja|oui|d'accord|s[ií]|sim|vale|да|はい|네|예"
    "|(?:[👍👌][\U0001f3fb-\U0001f3ff\ufe0f]?)+"
)
_POLITE = (
    "please|(?:thanks|thank you)(?: (?:so|very) much)?(?: for your (?:help|assistance))?"
    "|and (?:proceed|do it)|again|once more|send it|bitte|danke|merci|gracias|por favor"
)
_CHINESE = (
    "(?:是的?|好的?|对的?|嗯|行|可以|确认|确定|同意|没问题|没错|就这样办?"
    "|请(?:帮我)?(?:办理|继续|处理|执行))[吧啊呀]?"
)
_CHINESE_POLITE = "(?:谢谢|多谢|感谢)[你您]?|(?:麻烦|辛苦)[你您]?了|办理?吧|お願いします"
_ASSENT = re.compile(
    rf"(?:{_YES}|{_CHINESE})(?: (?:{_YES}|{_POLITE})| ?(?:{_CHINESE}|{_CHINESE_POLITE}))*"
)
_LIGHT_VERBS = ("issue", "make", "process", "request", "submit")
_LONGEST = 150
_PAUSES = re.compile(r"[\s,.!，。！、]+")
_FIGURE = re.compile(r"\d[\d,]*(?:\.\d+)?")


def is_assent(text: str, shown: Sequence[ShownCall] = ()) -> bool:
    """Only a plain yes, which may name the one call that was shown, as "Yes, cancel it" does.

    One with anything more to it, even a sign, is for the model to read.
    """
    if len(text) > _LONGEST:
        return False
    words = plain(text)
    # "OK, cancel it" can mean that it is called off.
    if len(shown) == 1 and words.partition(" ")[0] in ("yes", "yeah", "yep", "yup"):
        for name, value in shown[0].args.items():
            if type(value) is int:  # As in "Yes, 2 days".
                count = rf"(?<= )(?:by |for )?{value} {re.escape(name_words(name)[-1])}\b"
                words = re.sub(count, "please", words, count=1)
        words = re.sub(_restated(shown[0]), "do it", words, count=1)
    return bool(_ASSENT.fullmatch(words))


def plain(text: str) -> str:
    return _PAUSES.sub(" ", text.casefold().replace("’", "'")).strip()


def _restated(call: ShownCall) -> str:
    """A pattern for the call in the words of its tool's name, with its first argument at most."""
    words = name_words(call.tool)
    verb, *nouns = words[words[0] in _LIGHT_VERBS and len(words) > 1 :]
    first = next(iter(call.args.values()), None)
    name = re.escape(plain(first)) if isinstance(first, str) and len(first) < _LONGEST else ""
    thing = rf"(?: (?:the|that|this|my))?(?: (?:{'|'.join([*nouns, name])}))+"
    action = rf"{verb}(?:l?ation|ing|ment)?|{verb[:-1]}(?:ion|ation|ication)"
    return (
        rf"(?<= )(?:(?:proceed|go ahead) with (?:the|that|this|my) (?:{action})"
        rf"|{verb}(?: it| that| this|{thing})?)(?= (?:please|thanks|thank) ?|$)"
    )


def is_needed(spec: ToolSpec, scope: JsonObject) -> bool:
    """A rule that cannot be evaluated asks."""
    return not is_false(spec.confirm, scope) if isinstance(spec.confirm, str) else spec.confirm


def wording(
    spec: ToolSpec,
    args: JsonObject,
    scope: JsonObject,
    mask: Callable[[Json], Json],
    into: Language,
) -> str:
    """An argument that the template does not show exactly is added, since the yes covers it."""
    call = spec.name.replace("_", " ") + _listed(spec, args)
    text = notices.translated(notices.CONFIRM, into).format(call)
    if template := spec.confirm_text:
        paths = template_paths(template)
        others = {path[0] for path in paths} - {"args", *args}
        values = mask(as_json({name: scope.get(name) for name in others})) | {"args": args} | args
        with contextlib.suppress(ValueError):  # A value is missing, so the plain words stay.
            own = render(template, map_leaves(values, _inert))
            named = {path[-1] for path in paths if path[:-1] in ([], ["args"])}
            rest = {k: v for k, v in args.items() if not (k in named and is_stated(v, own))}
            text = own + _listed(spec, rest)
    return text


def _inert(value: Json) -> Json:
    """A line break in a model's text must not pass for another line of ours."""
    return value if not isinstance(value, str) or value.isprintable() else fenced(value)


def is_stated(value: Json, text: str) -> bool:
    """Whether a text has this very number. A format can round one."""
    if (number := number_in(value)) is None:
        return True
    return abs(number) in (Decimal(each.replace(",", "")) for each in _FIGURE.findall(text))


def _listed(spec: ToolSpec, args: JsonObject) -> str:
    fields = spec.parameters.get("properties", {})
    return notices.listed(
        {
            name: value
            for name, value in args.items()
            if not (value in (None, "") and same(value, fields.get(name, {}).get("default", 0)))
        }
    )
