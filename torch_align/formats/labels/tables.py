"""Label files as streams of rows, each of which knows where it came from."""

import codecs
import csv
import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# No value, as spreadsheets, R and databases write it.
_MISSING = {"", "na", "n/a", "#n/a", "null"}


class LabelError(ValueError):
    """A label file is wrong. The message names the file, the line where there is one, and why."""


class Row(NamedTuple):
    """The fields of one line of a file."""

    path: Path
    line: int
    fields: list[str]

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, cause: str) -> LabelError:
        """An error to raise, which names this line."""
        return LabelError(f"{self.place}: {cause}")

    def numbers(self, first: int = 0, stop: int | None = None) -> list[float]:
        """Some of the fields as numbers. One without a value is NaN."""
        values = []
        for field in self.fields[first:stop]:
            try:
                values.append(float(field))
            except ValueError:
                if field.lower() in _MISSING:
                    values.append(math.nan)
                elif _DECIMAL_COMMA.fullmatch(field) and not _THOUSANDS.fullmatch(field):
                    values.append(float(field.replace(",", ".")))
                else:
                    raise self.error(f"{field!r} is not a number such as 12.5") from None
            if math.isinf(values[-1]):
                raise self.error(f"{field!r} is not a finite number")
        return values


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("torch_align.windows", _as_windows_text)


def open_text(path: Path) -> TextIO:
    """Open a file of Unicode in any form, or of Windows-1252, which is Excel's plain CSV."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors="torch_align.windows")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank."""
    with open_text(path) as file:
        yield from ((n, line.rstrip("\n")) for n, line in enumerate(file, 1) if line.strip())


def read_words(path: Path) -> Iterator[Row]:
    """Rows of fields that white space separates."""
    return (Row(path, number, line.split()) for number, line in read_lines(path))


def read_csv(path: Path, header: Sequence[str] = ()) -> Iterator[Row]:
    """Rows of a CSV file, from the first line that has all the words of `header`.

    Commas, semicolons or tabs separate the fields. Rows without any text are left out.
    """
    with open_text(path) as file:
        starts = (
            (number, line)
            for number, line in enumerate(file, 1)
            if line.strip() and all(word in column_key(line) for word in header)
        )
        start, first = next(starts, (1, ""))
        # Each field may have a decimal comma, so the others count double.
        delimiter = max(";\t,", key=lambda mark: first.count(mark) * (1 if mark == "," else 2))
        # Only an open quote takes the last two lines into a row.
        lines, number = itertools.chain([first], file, ["\n", "\n"]), start
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                row = Row(path, number, [cell.strip() for cell in cells])
                if any(row.fields):
                    yield row if delimiter == "," else _with_points(row)
                number = start + reader.line_num
        except csv.Error as error:
            raise Row(path, number, []).error(str(error)) from None
    if row.fields:
        raise row.error('a quote (") is opened and never closed')


def _with_points(row: Row) -> Row:
    """Where commas do not separate the fields, 12,345 has no thousands in it."""
    fields = [f.replace(",", ".") if _DECIMAL_COMMA.fullmatch(f) else f for f in row.fields]
    return row._replace(fields=fields)


def column_key(title: str) -> str:
    """The same for "Left Eye X" and "left_eye_x"."""
    return title.lower().replace(" ", "_")


def read_columns(path: Path, columns: Sequence[str], more: Sequence[str] = ()) -> Iterator[Row]:
    """The rows under a CSV file's header, cut down to the named columns in that order.

    The header's columns `more` follow, and are blank in a row that ends before them.
    """
    rows = read_csv(path, columns)
    header = [column_key(field) for field in next(rows, Row(path, 1, [])).fields]
    if any(header.count(column) != 1 for column in columns):
        raise LabelError(f"{path}: a header must name the columns {', '.join(columns)} once")
    order = [header.index(column) for column in columns]
    last = max(order)
    order += [header.index(column) for column in more]
    for row in rows:
        if len(row.fields) <= last or any(row.fields[len(header) :]):
            raise row.error(f"has {len(row.fields)} fields where the header has {len(header)}")
        fields = row.fields + [""] * (len(header) - len(row.fields))
        yield Row(path, row.line, [fields[index] for index in order])
