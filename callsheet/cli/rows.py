"""Reading a batch: a CSV or JSON Lines file with one run's input in each row."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from callsheet.base.errors import InvalidInput, closest, parsed
from callsheet.base.schemas import typed
from callsheet.base.values import MAX_VALUE_BYTES, JsonObject, loads
from callsheet.cli.files import read_text
from callsheet.contracts.runs import CrewInfo, Submission
from callsheet.roles.admission import admitted

Row = Callable[[], JsonObject]
"""Reads one row, so that a bad one does not keep the rest from being checked."""

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 10
_SHOWN = 10
_EXTRAS = ("user", "conversation")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


class Rows:
    """All rows are checked before any of them runs. `shared` holds what the options give."""

    def __init__(self, path: Path, crew: CrewInfo, shared: Submission) -> None:
        self._path, self._crew, self._shared = path, crew, shared
        self._known = {_plain(name): name for name in (*_EXTRAS, *crew.inputs)}
        self.ignored: set[str] = set()

    def read(self) -> list[tuple[int, Submission]]:
        text = read_text(self._path)
        is_json = (
            self._path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip()[:1] == "{"
        )
        rows, wrong = [], []
        for line, row in self._json_lines(text) if is_json else self._csv(text):
            try:
                rows.append((line, self._submission(row())))
            except (InvalidInput, ValueError) as error:
                wrong.append(f"{self._path}:{line}: {error}")
        if wrong:
            more = [f"… and {len(wrong) - _SHOWN} more."] * (len(wrong) > _SHOWN)
            raise InvalidInput("\n".join(["Nothing was run.", *wrong[:_SHOWN], *more]))
        if not rows:
            raise InvalidInput(f"{self._path} has no rows.")
        return rows

    def _submission(self, row: JsonObject) -> Submission:
        extras = {name: row[name] for name in _EXTRAS if name in row}
        given = self._shared.input | {k: v for k, v in row.items() if k in self._crew.inputs}
        wanted = parsed(Submission, **dict(self._shared) | extras | {"input": given})
        admitted(self._crew, given)
        return wanted

    def _names(self, columns: list[str]) -> list[str | None]:
        """Other columns are passed over, unless one looks like a misspelt input."""
        names = [
            each if each in self._crew.inputs else self._known.get(_plain(each)) for each in columns
        ]
        unused = [name for name in self._crew.inputs if name not in (*names, *self._shared.input)]
        for column, name in zip(columns, names, strict=True):
            if name and names.count(name) > 1:
                raise InvalidInput(f"There are two columns for '{name}'.")
            if not name and (meant := closest(column, unused)):
                raise InvalidInput(f"'{column}' is not an input. Did you mean '{meant}'?")
            if not name and column.strip():
                self.ignored.add(column)
        return names

    def _json_lines(self, text: str) -> Iterator[tuple[int, Row]]:
        def parse(line: str) -> JsonObject:
            try:
                if not isinstance(row := loads(line), dict):
                    raise ValueError("it is another kind of value")
            except ValueError as error:
                why = str(error).replace("line 1 ", "")
                raise InvalidInput(f"Each line must be one JSON object, and here: {why}.") from None
            return {
                name: v
                for name, v in zip(self._names(list(row)), row.values(), strict=True)
                if name
            }

        for number, line in enumerate(text.split("\n"), start=1):
            if line.strip():
                yield number, partial(parse, line)

    def _csv(self, text: str) -> Iterator[tuple[int, Row]]:
        csv.field_size_limit(MAX_VALUE_BYTES)
        separator, skipped = self._header(text)
        lines = io.StringIO(text)
        for _ in range(skipped):
            next(lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            header = next(reader)
            names, start = self._names(header), reader.line_num
            for cells in reader:
                if any(cell.strip() for cell in cells) and cells != header:
                    yield skipped + start + 1, partial(self._cells, names, cells, separator)
                start = reader.line_num
        except csv.Error as error:
            raise InvalidInput(
                f"{self._path}:{skipped + reader.line_num}: {error}. Check its quotes."
            ) from None

    def _header(self, text: str) -> tuple[str, int]:
        """The separator, and how many lines come before the one that names the most inputs."""
        best, score = (",", 0), 0
        for skipped, line in enumerate(text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS]):
            for separator in _SEPARATORS:
                cells = {_plain(cell.strip(' "')) for cell in line.split(separator)}
                if (named := len(cells & self._known.keys())) > score:
                    best, score = (separator, skipped), named
        if not score:
            raise InvalidInput(
                f"{self._path} needs a header with the inputs: {', '.join(self._crew.inputs)}."
            )
        return best

    def _cells(self, names: list[str | None], cells: list[str], separator: str) -> JsonObject:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise InvalidInput(
                f"The row has too many cells. Quote a text that holds {separator!r}."
            )
        row = {}
        for name, cell in zip(names, cells, strict=False):
            if name and (cell := cell.strip()):
                row[name] = typed(cell, self._crew.inputs.get(name, {}))
                # Where cells are not parted by commas, a point may be what groups the thousands.
                if (
                    separator == ";"
                    and row[name] != cell
                    and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell)
                ):
                    raise InvalidInput(
                        f"'{name}': {cell} is ambiguous. Write {cell.replace('.', '')} or {cell}0."
                    )
        return row
