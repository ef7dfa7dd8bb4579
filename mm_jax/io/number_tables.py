"""Delimited text or an .npy file, as a table with named columns of numbers and text."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mm_jax.io.archives import parse_array
from mm_jax.io.delimited import Row, find_delimiter, split_rows
from mm_jax.io.errors import InputError, place, quoted
from mm_jax.io.numerals import is_missing, is_number, plain_numerals
from mm_jax.io.reading import Line, read_bytes, text_lines

MAX_ROWS = 2_000_000
MAX_CELLS = 30_000_000

_COMMENT = re.compile(r"\s*(#+|%+|//)\s*((columns?|fields?|format)\s*[:=])?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|deg(rees?)?(_\w+)?|°|rad(ians?)?|k?m|m?s|utc|-|", re.IGNORECASE)


@dataclass(frozen=True)
class NumberTable:
    """Columns are lists of text, or for an .npy file, arrays."""

    path: Path
    header: list[str] | None
    columns: Any
    numeric: list[int]  # the columns that hold mostly numbers
    lines: list[int] | None  # where each row is in a text file
    delimiter: str | None = None
    entry_shape: tuple[int, ...] = ()  # of one row of an .npy file

    def where(self, row: int) -> str:
        if self.lines is None:
            return f"{self.path}, row {row + 1} (index {row})"
        return f"{place(self.path, self.lines[row])} (row {row + 1})"

    def name(self, column: int) -> str:
        """For messages."""
        named = self.header and self.header[column]
        return quoted(named) if named else str(column + 1)

    def cells(self, column: int) -> list[Any]:
        """A column as it stands, but with numbers written the plain way."""
        cells = self.columns[column]
        if self.lines is None:
            return cells.tolist()
        return plain_numerals(cells, self.delimiter) if column in self.numeric else cells

    def numbers(self, columns: list[int]) -> np.ndarray:
        """[row, column], all finite."""
        values = np.stack([self._parsed(column) for column in columns], axis=1)
        for row, index in np.argwhere(~np.isfinite(values))[:1]:
            cell = str(self.columns[columns[index]][row])
            fault = f"is {quoted(cell)}, not a finite number" if cell else "is empty"
            remedy = "Write it with a decimal point" if "," in cell else "Mend or remove the row"
            raise InputError(
                f"{self.where(row)}: column {self.name(columns[index])} {fault}. {remedy}."
            )
        return values

    def _parsed(self, column: int) -> np.ndarray:
        try:
            return np.asarray(self.columns[column], float)
        except ValueError:
            cells = plain_numerals(self.columns[column], self.delimiter)
            return np.array([_float_or_nan(cell) for cell in cells])


def _float_or_nan(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _require_within_limits(path: Path, rows: int, cells: int) -> None:
    if rows > MAX_ROWS or cells > MAX_CELLS:
        raise InputError(
            f"{path}: over the limit of {MAX_ROWS:,} rows, or of {MAX_CELLS:,} cells of text. "
            "Thin it out, or save wide data as .npy."
        )


def _array_table(path: Path, data: bytes) -> NumberTable:
    try:
        array = parse_array(data)
    except ValueError as error:
        raise InputError(f"{path}: not a usable .npy file ({error}). Save it again.") from None
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2, 3) or not array.size:
        raise InputError(
            f"{path}: holds {array.dtype} of shape {array.shape}. "
            "Save real numbers, one point for each index of the first axis."
        )
    _require_within_limits(path, len(array), 0)
    columns = array.reshape(len(array), -1).T
    return NumberTable(path, None, columns, [*range(len(columns))], None, None, array.shape[1:])


def _numeric_columns(rows: list[Row], width: int) -> list[int]:
    # The last rows are data even if the file is mostly preamble.
    sample = [row.cells for row in rows[len(rows) // 2 :: len(rows) // 100 + 1]]

    def is_numeric(column: int) -> bool:
        cells = [row[column] for row in sample if column < len(row) and row[column]]
        numbers, gaps = sum(map(is_number, cells)), sum(map(is_missing, cells))
        return 2 * numbers >= len(cells) - gaps and numbers + gaps > 0

    return [column for column in range(width) if is_numeric(column)]


def _is_data(cells: list[str], numeric: list[int], width: int) -> bool:
    own = [cells[column] for column in numeric if column < len(cells) and cells[column]]
    if 2 * len(cells) <= width or (len(cells) < width and not is_number(cells[0])):
        return all(map(is_number, cells))
    return any(map(is_number, own)) or (bool(own) and all(map(is_missing, own)))


def _counts_columns(rows: list[Row]) -> bool:
    """Whether the first row is 0, 1, 2, ..., as pandas heads an array, above rows of fractions."""
    cells = rows[0].cells[not rows[0].cells[0] :]
    fractions = any("." in cell for row in rows[1:3] for cell in row.cells)
    return fractions and len(rows[0].cells) > 2 and cells == [*map(str, range(len(cells)))]


def _commented_header(comments: list[Line], width: int) -> list[str] | None:
    """The last comment that names every column, as `numpy.savetxt` and TUM's files have it."""
    for line in comments[::-1]:
        text = _COMMENT.sub("", line.text, count=1).strip()
        for cells in re.split(r"\s*[\t;,|]\s*", text), text.split():
            if len(cells) == width and all(cells) and not any(map(is_number, cells)):
                return [cell.strip('"') for cell in cells]
    return None


def _split(path: Path, data: bytes) -> tuple[list[Row], list[Line], str | None]:
    _require_within_limits(path, max(data.count(b"\n"), data.count(b"\r")) - 1000, 0)
    lines, comments = [], []
    for line in text_lines(path, data):
        if _COMMENT.match(line.text):
            comments.append(line)
        elif line.text.strip():
            lines.append(line)
    delimiter = find_delimiter(lines[len(lines) // 2 :]) if lines else None
    if lines:
        middle = lines[len(lines) // 2].text.split(None if delimiter == " " else delimiter)
        _require_within_limits(path, len(lines) - 1000, len(lines) * len(middle))
    if delimiter == " ":
        lines = [Line(number, text.partition(" #")[0]) for number, text in lines]
    return split_rows(path, lines, delimiter), comments, delimiter


def _text_table(path: Path, data: bytes, has_header: bool | None) -> NumberTable:
    rows, comments, delimiter = _split(path, data)
    empty = InputError(f"{path}: has no rows of numbers. Give a table with one point in each row.")
    if not rows:
        raise empty
    widths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    width = max(widths, key=lambda each: (widths[each], each))
    numeric = _numeric_columns(rows, max(len(row.cells) for row in rows))
    start = next(
        (i for i, row in enumerate(rows) if _is_data(row.cells, numeric, width)), len(rows)
    )
    if start == 0 and (has_header or (has_header is None and _counts_columns(rows))):
        start = 1
    leading = [row.cells for row in rows[:start] if not all(map(_UNIT.fullmatch, row.cells))]
    header = leading[-1] if leading and len(leading[-1]) >= max(width - 1, min(width, 2)) else None
    if has_header is False:
        header, start = None, 0
    if start == len(rows):
        raise empty
    if header is None and has_header is not False:
        header = _commented_header([c for c in comments if c.number < rows[start].number], width)
    rows = [row for row in rows[start:] if row.cells != header]
    if header and len(header) == width - 1:
        # R and pandas may leave out the name of a first column that labels the rows.
        header = ["", *header]
    if header and delimiter == " " and len(header) > width:
        # Spaces split "height (m)" too. A line that is still too long is a title.
        names = re.split(r" (?![(\[])", " ".join(header))
        header = names if len(names) == width else None
    most = max(width, len(header or []))
    # Between other marks a cell can be empty, but between spaces a lost one shifts the rest.
    least = width if delimiter == " " else max(numeric[:1], default=0)
    for row in rows:
        if not least <= len(row.cells) <= most:
            raise InputError(
                f"{place(path, row.number)}: has {len(row.cells)} cells, and others have {width}. "
                "Mend or remove the row, and quote any cell that holds the delimiter."
            )
        row.cells.extend([""] * (most - len(row.cells)))
    _require_within_limits(path, len(rows), 0)
    columns = [list(cells) for cells in zip(*(row.cells for row in rows), strict=True)]
    header = header and header + [""] * (most - len(header))
    numeric = [column for column in numeric if column < most]
    return NumberTable(path, header, columns, numeric, [row.number for row in rows], delimiter)


def read_table(path: Path, *, header: bool | None = None) -> NumberTable:
    """Read a table. Whether it has a header is detected unless it is given."""
    data = read_bytes(path)
    if data.startswith(b"\x93NUMPY"):
        return _array_table(path, data)
    return _text_table(path, data, header)
