"""A document as passages, each with its place in the file."""

import csv
import io
import logging
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from callsheet.base.errors import Fault, ProjectError, last_line
from callsheet.base.screening import stripped
from callsheet.base.values import file_text

MAX_TEXT = 10_000_000
_PASSAGE = 600
_HEADING = re.compile(r"#{1,6} +(.*)")

Piece = tuple[str, str]
"""A place in a file, and the text that is there."""


def pieces(label: str, data: bytes) -> list[Piece]:
    """Raises ValueError, with the cause and its mend."""
    suffix, found, size = Path(label).suffix.lower(), [], 0
    if suffix == ".pdf":
        whole = _pages(data)
    else:
        whole = (_rows if suffix in (".csv", ".tsv") else _sections)(file_text(data))
    for place, text in whole:
        if (size := size + len(text)) > MAX_TEXT:
            raise ValueError(f"It holds more than {MAX_TEXT:,} characters. Split it.")
        parts = [text] if len(text) <= _PASSAGE else _wrapped(text)
        found += [(place, stripped(part)[0]) for part in parts]
    if not found and suffix == ".pdf":
        raise ValueError("It holds no text. If it is a scan, put it through OCR first.")
    return found


def _wrapped(text: str) -> Iterator[str]:
    for start in range(0, len(text), 100 * _PASSAGE):  # textwrap is quadratic in a word's length.
        yield from textwrap.wrap(
            text[start : start + 100 * _PASSAGE], _PASSAGE, break_on_hyphens=False
        )


def _sections(text: str) -> Iterator[Piece]:
    """Runs of lines that end at a heading or, once long enough, at a blank line."""
    lines: dict[int, str] = {}
    size, has_body = 0, False
    for number, line in enumerate([*map(str.rstrip, text.split("\n")), None], start=1):
        heading = bool(line and _HEADING.match(line))
        full = size + len(line or "") > (_PASSAGE if line else _PASSAGE // 2)
        if lines and (line is None or (has_body and (heading or full))):
            first, last = min(lines), max(lines)
            yield (
                f"lines {first}-{last}" if first < last else f"line {first}",
                "\n".join(lines.values()),
            )
            lines, size, has_body = {}, 0, False
        if line:
            lines[number], size, has_body = line, size + len(line) + 1, has_body or not heading


def _rows(text: str) -> Iterator[Piece]:
    """Each row with its columns' names. Titles above the header are passages of their own."""
    head = text.split("\n", 10)[:10]
    separator = max(
        ",;\t|", key=lambda s: sorted(len(r) for r in csv.reader(head, delimiter=s) if r)[-2:]
    )
    reader, names = (
        csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True),
        list[str](),
    )
    try:
        rows = [(n, [cell.strip() for cell in row]) for n, row in enumerate(reader, start=1)]
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num}: {error}. Check its quotes.") from None
    wide = any(sum(map(bool, row)) > 1 for _, row in rows[:10])
    for (number, row), (_, below) in pairwise([*rows, (0, [])]):
        if not names and sum(map(bool, row)) > wide and not _spans_columns(row, below):
            names = row
        elif any(row) and row != names:
            cells = zip([*names, *[""] * len(row)], row, strict=False)
            yield f"row {number}", "; ".join(f"{n}: {c}" if n else c for n, c in cells if c)


def _spans_columns(row: list[str], below: list[str]) -> bool:
    """Whether a row only names groups of the columns that the row below it names."""
    has_gaps = any(left and not right for left, right in pairwise(row[: len(below)]))
    return has_gaps and all(cell and not cell[0].isdecimal() for cell in below)


def _pages(data: bytes) -> Iterator[Piece]:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        for number, page in enumerate(PdfReader(io.BytesIO(data)).pages, start=1):
            text = page.extract_text().encode(errors="replace").decode()
            yield from ((f"page {number}", part) for _, part in _sections(text))
    except Exception as error:  # A damaged file can make its reader raise anything.
        raise ValueError(f"It cannot be read ({last_line(error)}). Export it again.") from None


def read_document(root: Path, label: str, note: str | None = None) -> list[Piece]:
    """Raises ProjectError."""
    try:
        return pieces(label, note.encode() if note is not None else (root / label).read_bytes())
    except OSError:
        cause, mend = "It is missing", "A deploy leaves out what .gitignore lists."
    except ValueError as error:
        cause, _, mend = str(error).rpartition(". ")
    raise ProjectError([Fault(file=label, line=1, message=f"{cause}.", mend=mend)])


def faults_in(root: Path, labels: set[str]) -> Iterator[Fault]:
    """For `callsheet check`. A run reads only the files that have not been indexed yet."""
    for label in sorted(labels):
        try:
            read_document(root, label)
        except ProjectError as error:
            yield from error.faults
