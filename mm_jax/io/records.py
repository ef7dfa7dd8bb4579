"""Sequences as a file spells them, before an alphabet gives their symbols numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mm_jax.io.errors import InputError, place

MAX_SYMBOLS = 10**8
_WHOLE_NUMBER = re.compile(r"[+-]?\d+\.0*|[+-]?\d(\.\d+)?[eE]\+\d\d")


def require_within_limit(path: Path | str, symbols: int) -> None:
    if symbols > MAX_SYMBOLS:
        raise InputError(f"{path}: over the limit of {MAX_SYMBOLS:,} symbols. Use fewer at once.")


def canonical(token: str) -> str:
    """A whole number as an integer, however a spreadsheet or `numpy.savetxt` wrote it."""
    if len(token) > 32:
        return token
    if not token.isascii() and token.isdecimal():
        return str(int(token))
    if _WHOLE_NUMBER.fullmatch(token) and float(token).is_integer():
        return str(int(float(token)))
    return token


@dataclass
class Records:
    """The sequences of one file, end to end."""

    path: Path
    vocabulary: list[str]
    codes: np.ndarray  # indices into the vocabulary
    lengths: np.ndarray
    # Where in `codes` each line of the file begins, and its number. An array has rows instead.
    line_starts: np.ndarray
    line_numbers: Sequence[int] | None
    ids: list[str] | None = None
    labels: list[str] | None = None
    biological: bool = False  # from FASTA or FASTQ
    tokens: bool = False  # the symbols were separated, not run together
    notes: list[str] = field(default_factory=list)

    def locate(self, offsets: np.ndarray) -> list[str]:
        """The file and line of the symbols at these offsets in `codes`."""
        indices = (np.searchsorted(self.line_starts, offsets, side="right") - 1).tolist()
        if self.line_numbers is None:
            return [f"{self.path}, row {index + 1}" for index in indices]
        return [place(self.path, self.line_numbers[index]) for index in indices]

    def first(self, wanted: np.ndarray) -> tuple[str, str]:
        """The place and spelling of the first symbol that a mask over the vocabulary picks."""
        offset = int(np.argmax(wanted[self.codes]))
        return self.locate(np.array([offset]))[0], self.vocabulary[self.codes[offset]]


def from_lines(
    path: Path, lines: Sequence[str] | Sequence[list[str]], numbers: Sequence[int]
) -> Records:
    """One sequence for each line: a string of characters, or a list of tokens."""
    lengths = np.array([len(line) for line in lines], np.int64)
    require_within_limit(path, int(lengths.sum()))
    tokens = bool(lines) and not isinstance(lines[0], str)
    if tokens:
        seen: dict[str, int] = {}
        indices = (seen.setdefault(token, len(seen)) for line in lines for token in line)
        codes = np.fromiter(indices, np.int32, lengths.sum())
        vocabulary = [canonical(token) for token in seen]
    else:
        points = np.frombuffer("".join(map(str, lines)).encode("utf-32-le"), "<i4")
        present = np.zeros(points.max(initial=0) + 1, bool)
        present[points] = True
        codes = (np.cumsum(present, dtype=np.int32) - 1)[points]
        vocabulary = [chr(point) for point in np.flatnonzero(present)]
    starts = np.cumsum(lengths) - lengths
    return Records(path, vocabulary, codes, lengths, starts, numbers, tokens=tokens)
