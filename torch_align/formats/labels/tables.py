"""Label files as rows of fields, each of which knows where it came from."""

import csv
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple


class LabelError(ValueError):
    """A label file is wrong. The message names the file, the line where there is one, and why."""


class Row(NamedTuple):
    path: Path
    line: int
    fields: list[str]

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, cause: str) -> LabelError:
        return LabelError(f"{self.place}: {cause}")

    def numbers(self, first: int = 0, stop: int | None = None) -> list[float]:
        """Some of the fields as numbers. NaN is allowed, for a point without a label."""
        values = []
        for field in self.fields[first:stop]:
            try:
                values.append(float(field))
            except ValueError:
                raise self.error(f"{field!r} is not a number such as 12.5") from None
            if math.isinf(values[-1]):
                raise self.error(f"{field!r} is not a finite number")
        return values


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise LabelError(f"{path}: is not UTF-8 text; save it as UTF-8") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield number, line


def read_words(path: Path) -> list[Row]:
    """Rows of fields that white space separates."""
    return [Row(path, number, line.split()) for number, line in read_lines(path)]


def read_csv(path: Path, header: Sequence[str] = ()) -> list[Row]:
    """Rows of a CSV file, from the first line that has all the words of `header`.

    With semicolons between the fields, numbers may have decimal commas.
    """
    rows, delimiter = [], ""
    for number, line in read_lines(path):
        if not delimiter and not all(word in line.lower() for word in header):
            continue
        delimiter = delimiter or max(",;\t", key=line.count)
        try:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise Row(path, number, []).error(str(error)) from None
        fields = [field.strip() for field in fields]
        if any(fields):
            rows.append(Row(path, number, fields))
    return rows if delimiter == "," else [_with_decimal_points(row) for row in rows]


def _with_decimal_points(row: Row) -> Row:
    def fixed(field: str) -> str:
        return (
            field.replace(",", ".") if field.lstrip("+-").replace(",", "", 1).isdigit() else field
        )

    return row._replace(fields=[fixed(field) for field in row.fields])


def read_columns(path: Path, columns: list[str]) -> list[Row]:
    """The rows under a CSV file's header, cut down to the named columns in that order."""
    rows = read_csv(path, columns)
    header = [field.lower() for field in rows[0].fields] if rows else []
    if any(header.count(column) != 1 for column in columns):
        raise LabelError(f"{path}: a header must name the columns {', '.join(columns)} once")
    order = [header.index(column) for column in columns]
    for row in rows[1:]:
        if len(row.fields) <= max(order) or any(row.fields[len(header) :]):
            raise row.error(f"has {len(row.fields)} fields where the header has {len(header)}")
    return [row._replace(fields=[row.fields[index] for index in order]) for row in rows[1:]]
