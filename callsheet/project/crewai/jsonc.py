"""Reading JSON with comments and trailing commas, with line numbers and with no key lost."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from callsheet.base.values import MAX_DEPTH, MAX_VALUE_BYTES, Json, shorten
from callsheet.project.documents import Document, Findings, Place
from callsheet.project.yamlfile import read_bytes

_TOKEN = re.compile(r'(\s+|//[^\n]*|/\*.*?(?:\*/|\Z))|"(?:[^"\\\n]|\\.)*+"|[\w.+-]+|.', re.DOTALL)


def read_jsonc(path: Path, label: str, findings: Findings) -> Document | None:
    if (data := read_bytes(path, label, findings)) is None:
        return None
    reader = _Reader(document := Document(label, None))
    try:
        if len(data) > MAX_VALUE_BYTES:
            raise ValueError(f"it is larger than {MAX_VALUE_BYTES:,} bytes")
        document.data = reader.read(data.decode("utf-8-sig"))
    except UnicodeError:
        findings.error(Document(label, None), (), "This is not UTF-8.", "Save it as UTF-8.")
    except ValueError as error:
        here = Document(label, None, {(): reader.line})
        findings.error(here, (), f"This is not valid JSON: {error}.", "Correct that line.")
    else:
        return document
    return None


class _Reader:
    def __init__(self, document: Document) -> None:
        self._lines, self.line = document.lines, 1

    def read(self, text: str) -> Json:
        self._tokens = self._scan(text)
        value = self._value(self._next(), ())
        if next(self._tokens, None):
            raise ValueError("there is more after its end")
        return value

    def _scan(self, text: str) -> Iterator[str]:
        for match in _TOKEN.finditer(text):
            self.line += match[0].count("\n")
            if not match[1]:
                yield match[0]

    def _next(self) -> str:
        if (token := next(self._tokens, None)) is None:
            raise ValueError("it ends too early")
        return token

    def _items(self, closer: str) -> Iterator[str]:
        while (token := self._next()) != closer:
            yield token
            if (token := self._next()) == closer:
                return
            if token != ",":
                raise ValueError(f"a comma or {closer} is missing before {shorten(token, 30)}")

    def _value(self, token: str, place: Place) -> Json:
        self._lines.setdefault(place, self.line)
        if len(place) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        if token == "[":
            return [self._value(each, (*place, i)) for i, each in enumerate(self._items("]"))]
        if token != "{":
            return _scalar(token)
        fields: dict[str, Json] = {}
        for each in self._items("}"):
            if not isinstance(key := _scalar(each), str) or self._next() != ":":
                raise ValueError('a key must be written as "key":')
            if key in fields:
                raise ValueError(f"the key {each} is there twice")
            fields[key] = self._value(self._next(), (*place, key))
        return fields


def _scalar(token: str) -> Json:
    try:
        return json.loads(token, strict=False)
    except ValueError:
        raise ValueError(f"{shorten(token, 30)} is no text in straight quotes, or number") from None
