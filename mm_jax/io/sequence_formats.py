"""The formats that say what they are: FASTA, FASTQ and .npy."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from mm_jax.io.archives import parse_array
from mm_jax.io.errors import InputError, place, quoted
from mm_jax.io.reading import Line
from mm_jax.io.records import Records, from_lines, require_within_limit


class _Entries:
    """Named sequences, each wrapped over any number of lines."""

    def __init__(self, path: Path, known: Collection[str]) -> None:
        # Case means nothing in these formats, unless the alphabet has both.
        spelled = "".join(known)
        self.fold: Callable[[str], str] = (
            str.upper if spelled == spelled.upper() else str.lower if spelled.islower() else str
        )
        self.path = path
        self.ids: list[str] = []
        self.lengths: list[int] = []
        self.pieces: list[Line] = []

    def begin(self, line: Line) -> None:
        words = line.text.strip()[1:].split()
        self.ids.append(words[0] if words else str(len(self.ids) + 1))
        self.lengths.append(0)

    def extend(self, line: Line) -> None:
        letters = self.fold("".join(line.text.split()))
        if letters.isdecimal() and len(letters) < len(line.text.strip()):
            raise InputError(
                f"{place(self.path, line.number)}: separated numbers, where each symbol must be "
                "one character. Put each sequence on one line, with no header."
            )
        self.lengths[-1] += len(letters)
        self.pieces.append(Line(line.number, letters))

    def records(self) -> Records:
        numbers = [piece.number for piece in self.pieces]
        records = from_lines(self.path, [piece.text for piece in self.pieces], numbers)
        lengths = np.array(self.lengths, np.int64)
        return replace(records, lengths=lengths, ids=self.ids, biological=True)


def read_fasta(path: Path, lines: list[Line], known: Collection[str]) -> Records:
    entries = _Entries(path, known)
    for line in lines:
        start = line.text.lstrip()[:1]
        if start == ">":
            entries.begin(line)
        elif start in ("", "#", ";"):
            continue
        elif entries.ids:
            entries.extend(line)
        else:
            raise InputError(
                f"{place(path, line.number)}: {quoted(line.text)} comes before the first FASTA "
                "header. Put a '>name' line above it, or a '#' before it."
            )
    return entries.records()


def read_fastq(path: Path, lines: list[Line], known: Collection[str]) -> Records:
    """Qualities are checked for length and dropped. They may start with '@', '+' or '#'."""
    entries = _Entries(path, known)
    remaining = (Line(number, text.strip()) for number, text in lines if text.strip())
    for header in remaining:
        if header.text.startswith("#"):
            continue
        where = place(path, header.number)
        if not header.text.startswith("@"):
            raise InputError(f"{where}: expected a FASTQ header, '@name'. Mend the record above.")
        entries.begin(header)
        while (line := next(remaining, None)) and not line.text.startswith(("+", "@")):
            entries.extend(line)
        if line is None or line.text.startswith("@"):
            raise InputError(f"{where}: this FASTQ record has no '+' line. Mend or remove it.")
        qualities = 0
        while qualities < entries.lengths[-1] and (line := next(remaining, None)):
            qualities += len(line.text)
        if qualities != entries.lengths[-1]:
            raise InputError(
                f"{where}: this FASTQ record has {entries.lengths[-1]} bases but {qualities} "
                "qualities. Mend or remove it."
            )
    return entries.records()


def read_npy(path: Path, data: bytes) -> Records:
    """A vector of symbols, a matrix with a sequence in each row, or a vector of strings."""
    remedy = "Save an array of integers, [sequence, time], with numpy.save."
    try:
        array = parse_array(data)
    except ValueError as error:
        raise InputError(f"{path}: not a usable .npy file ({error}). {remedy}") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufSU":
        raise InputError(f"{path}: holds {array.dtype} of shape {array.shape}. {remedy}")
    require_within_limit(path, array.size)
    if array.dtype.kind == "S":
        array = np.char.decode(array, "latin-1")
    if array.dtype.kind == "U" and array.ndim == 1 and array.dtype.itemsize > 4:
        return replace(from_lines(path, array.tolist(), []), line_numbers=None)

    # hmmlearn keeps a single sequence as a column.
    rows = np.atleast_2d(array.T if array.shape[1:] == (1,) else array)
    values = np.unique(rows)
    codes = np.searchsorted(values, rows.ravel()).astype(np.int32)
    spell = str if array.dtype.kind == "U" else _spell_number
    lengths = np.full(len(rows), rows.shape[1])
    vocabulary = [spell(value) for value in values.tolist()]
    records = Records(
        path, vocabulary, codes, lengths, np.cumsum(lengths) - lengths, None, tokens=True
    )
    if array.dtype.kind == "f":
        fractional = np.isinf(values) | ((values != np.round(values)) & ~np.isnan(values))
        if fractional.any():
            where, value = records.first(fractional)
            raise InputError(f"{where}: {value} is not a whole number. {remedy}")
    return records


def _spell_number(value: float) -> str:
    return str(int(value)) if float(value).is_integer() else str(value)
