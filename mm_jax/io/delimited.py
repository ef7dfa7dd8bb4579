"""Lines of text as rows of cells."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from mm_jax.io.errors import InputError, place
from mm_jax.io.reading import MAX_BYTES, Line

_SAMPLE = 200
_QUOTED = re.compile(r'"[^"]*"')


class Row(NamedTuple):
    number: int
    cells: list[str]


def common_marks(lines: list[Line]) -> list[str]:
    """The marks that half the lines or more have outside quotes; " " stands for any white space."""
    sample = [_QUOTED.sub("x", line.text) for line in lines[:: len(lines) // _SAMPLE + 1]]

    def is_common(mark: str) -> bool:
        having = sum(mark in (text.strip() if mark.isspace() else text) for text in sample)
        return having > 0 and 2 * having >= len(sample)

    # A cell may hold commas or spaces of its own, so the rarer marks come first.
    return [mark for mark in "\t;,| " if is_common(mark)]


def find_delimiter(lines: list[Line]) -> str | None:
    """The likeliest of the `common_marks`."""
    return next(iter(common_marks(lines)), None)


def split_rows(path: Path, lines: list[Line], delimiter: str | None) -> list[Row]:
    """Stripped cells, without the empty ones that end a row, and without empty rows."""
    texts = (line.text.strip("" if delimiter == "\t" else None) + "\n" for line in lines)
    if delimiter == " ":
        texts = (text.replace("\t", " ") for text in texts)
    reader = csv.reader(texts, delimiter=delimiter or "\0", skipinitialspace=True)
    rows, start = [], 0
    limit = csv.field_size_limit(MAX_BYTES)
    try:
        for cells in reader:
            if reader.line_num == len(lines) and cells and cells[-1].endswith("\n"):
                where = place(path, lines[start].number)
                raise InputError(f"{where}: a quote is never closed. Close or remove it.")
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(lines[start].number, cells))
            start = reader.line_num
    finally:
        csv.field_size_limit(limit)
    return rows


def find_column(path: Path, wanted: str, header: list[str] | None, width: int) -> int:
    """The index of a column given by its name, in any case, or by its number from 1."""
    names = [name.casefold() for name in header or []]
    if names.count(wanted.strip().casefold()) == 1:
        return names.index(wanted.strip().casefold())
    if wanted.isdecimal() and 1 <= int(wanted) <= width:
        return int(wanted) - 1
    choices = f"one of {header[:12]} or " if header else ""
    raise InputError(
        f"{path}: no single column is called {wanted!r}. Give {choices}a number from 1 to {width}."
    )
