"""Delimited text or an .npy file, as a table with named columns of numbers and text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mm_jax.io.archives import parse_array
from mm_jax.io.errors import InputError, place, quoted
from mm_jax.io.numerals import plain_numerals
from mm_jax.io.reading import read_bytes
from mm_jax.io.text_tables import parse_table, require_within_limits


@dataclass(frozen=True)
class NumberTable:
    """Columns are lists of text, or for an .npy file, arrays."""

    path: Path
    header: list[str] | None
    columns: Any
    numeric: list[int]  # the columns that hold mostly numbers
    lines: list[int] | None  # where each row is in a text file
    entry_shape: tuple[int, ...] = ()  # of one row of an .npy file
    delimiter: str | None = None
    units: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def where(self, row: int) -> str:
        if self.lines is None:
            return f"{self.path}, row {row + 1} (index {row})"
        return f"{place(self.path, self.lines[row])} (row {row + 1})"

    def name(self, column: int) -> str:
        """For messages."""
        named = self.header and self.header[column]
        return quoted(named) if named else str(column + 1)

    def cells(self, column: int, *, respell: bool = False) -> list[Any]:
        """A column as it stands, or with its numbers written the plain way."""
        cells = self.columns[column]
        if self.lines is None:
            return cells.tolist()
        return plain_numerals(cells, self.delimiter) if respell else cells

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
    require_within_limits(path, len(array))
    columns = array.reshape(len(array), -1).T
    return NumberTable(path, None, columns, [*range(len(columns))], None, array.shape[1:])


def read_number_table(path: Path, *, header: bool | None = None) -> NumberTable:
    """Read a table. Whether it has a header is detected unless it is given."""
    data = read_bytes(path)
    if data.startswith(b"\x93NUMPY"):
        return _array_table(path, data)
    names, units, rows, numeric, delimiter, notes = parse_table(path, data, header)
    columns = [list(cells) for cells in zip(*(row.cells for row in rows), strict=True)]
    lines = [row.number for row in rows]
    return NumberTable(path, names, columns, numeric, lines, (), delimiter, units, notes)
