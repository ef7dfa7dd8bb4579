"""Which row of a table is its header, and which columns hold sequences, labels and IDs."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mm_jax.io.delimited import Row, find_column
from mm_jax.io.errors import InputError, place
from mm_jax.io.records import canonical

_NAMES = {
    "sequence": {"sequence", "sequences", "seq", "seqs", "dna", "rna", "symbols", "tokens"},
    "label": {"label", "labels", "class", "target", "category"},
    "id": {"id", "name", "identifier", "accession", "instance", "index", "unnamed: 0"},
}
_ATOM = re.compile(r".?|[+-]?\d{1,3}|(?i:nan?)")
_CAPTION = re.compile(r"[^\W\d][\w .()/-]{2,39}")
_SEQUENCE = re.compile(r"[^\W\d_]+\*?|\d+|\S+([ ,;]+\S+){2,}")
_MOST_TITLE_ROWS = 8
# Layout is judged from this many rows and columns, so that it costs nothing on a large file.
_SAMPLE = 1000


@dataclass(frozen=True)
class Columns:
    """The columns that a user names, each by its header or its number from 1."""

    sequence: str | None = None
    label: str | None = None  # or "none"
    id: str | None = None


class Layout(NamedTuple):
    """Column indices. With no sequence column, each of the other cells is one symbol."""

    sequence: int | None
    label: int | None
    id: int | None


def is_nucleotides(text: str) -> bool:
    head = text[:_SAMPLE].upper()
    return len(head) >= 4 and sum(map(head.count, "ACGTUN-")) >= 0.8 * len(head)


def _role(name: str) -> str | None:
    """The role that a header gives its column. In 'Sequence ID' the last word decides."""
    name = name.casefold()
    last = re.split(r"[\s_.-]+", name)[-1]
    return next((role for role, names in _NAMES.items() if name in names or last in names), None)


def _atoms(cells: Collection[str]) -> bool:
    return all(_ATOM.fullmatch(canonical(cell)) for cell in cells)


def _sample(rows: list[Row]) -> list[list[str]]:
    return [row.cells for row in rows[:: len(rows) // _SAMPLE + 1]]


def _column(table: list[list[str]], index: int) -> list[str]:
    return [cells[index] for cells in table if -len(cells) <= index < len(cells)]


def _mostly(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_caption(cell: str, below: list[str]) -> bool:
    """Whether a cell is a word above sequences that are spelled quite differently."""
    if not _CAPTION.fullmatch(cell) or len(set(cell)) < 3:
        return False
    if _mostly([is_nucleotides(text) for text in below]):
        return not set(cell.upper()) <= set("ACGTUNRYKMSWBDHV-.") and not is_nucleotides(cell)
    text = "".join(text[:_SAMPLE] for text in below)
    letters = set(text)
    return len(text) >= 20 * len(letters) > 0 and _mostly([c not in letters for c in cell])


def _is_header(cells: list[str], body: list[list[str]], columns: Columns, first: bool) -> bool:
    body = [row for row in body if row != cells]
    seen = {cell for row in body for cell in row[:_SAMPLE]}
    given = {name.casefold() for name in vars(columns).values() if name and not name.isdecimal()}
    named = any((_role(cell) or cell.casefold() in given) and cell not in seen for cell in cells)
    if named and (not body or _mostly([len(row) <= len(cells) for row in body])):
        return True
    if not first or not body or max(map(len, body)) > len(cells):
        return False
    # The headers of a table with a symbol in each column: t1, t2, ... or pandas' 0, 1, ...
    names = cells[1:] if cells[0] == "" else cells
    if len(names) > 2 and names == [str(number) for number in range(len(names))]:
        inner = {cell for row in body for cell in row[len(cells) - len(names) :]}
        return cells[0] == "" or _mostly([name not in inner for name in names])
    if len(set(cells)) == len(cells) > 2 and not seen & set(names):
        return all(_CAPTION.match(name + "__") for name in names) and not _atoms(names)
    return len(cells) <= 8 and any(
        _is_caption(cell, below) and _mostly([len(text) >= 4 for text in below])
        for index, cell in enumerate(cells)
        if (below := _column(body, index))
    )


def split_header(rows: list[Row], columns: Columns) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data. Title rows above it are dropped."""
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if _is_header(row.cells, _sample(rows[index + 1 :]), columns, first=index == 0):
            below = rows[index + 1 : index + 2]
            if len(row.cells) == 1 and below and len(below[0].cells) > 1:
                continue
            # Files that were joined repeat their header.
            return row, [other for other in rows[index + 1 :] if other.cells != row.cells]
        if len(row.cells) > 2 or any(is_nucleotides(cell) for cell in row.cells):
            break
    return None, rows


def _is_foreign(table: list[list[str]], index: int) -> bool:
    """Whether no value of a column appears in any other."""
    values = set(_column(table, index))
    return not any(values.intersection(row[:index] + row[index + 1 :]) for row in table)


def _guess_sequence(where: str, table: list[list[str]], free: list[int]) -> int | None:
    """The column of whole sequences, or None if the cells are single symbols."""
    if len(free) > 50:
        return None
    cells = {index: _column(table, index) for index in free}
    full = [index for index in free if 2 * len(cells[index]) > len(table)]
    length = {index: sum(map(len, cells[index])) / len(cells[index]) for index in full}
    found = [index for index in full if _mostly([is_nucleotides(text) for text in cells[index]])]
    if len(found) > 2:
        return None
    if not found and (len(table) > 1 or len(free) == 1) and len(set(map(len, table))) == 1:
        found = [
            index
            for index in full
            if length[index] >= 4
            and _mostly(
                [bool(_SEQUENCE.fullmatch(text[:_SAMPLE].strip())) for text in cells[index]]
            )
            and (len(set(cells[index])) > 1 or length[index] >= 12)
        ]
        if not all(_is_foreign(table, index) for index in found):
            return None
        if len(free) > 3 and all(length[index] < 12 for index in found):
            return None
    found.sort(key=length.__getitem__, reverse=True)
    if len(found) > 1 and length[found[0]] < 2 * length[found[1]]:
        raise InputError(
            f"{where}: columns {min(found[:2]) + 1} and {max(found[:2]) + 1} could each hold the "
            "sequences. Give --sequence-column, or --format tokens if each cell is one symbol."
        )
    return found[0] if found else None


def _edge_columns(where: str, table: list[list[str]], free: list[int]) -> list[int]:
    """In rows of symbols, the first and last columns if they hold something else."""
    edges = [free[0], free[-1]] if len(set(map(len, table))) == 1 else [free[0]]
    inner = {cell for row in table for cell in row[free[0] + 1 : -1][:_SAMPLE]}
    found = []
    for index in edges if inner and len(table) > 1 else []:
        values = set(_column(table, index))
        if not _is_foreign(table, index):
            continue
        if _atoms(inner) and not _atoms(values) and len(values) > 1:
            found.append(index)
        elif len(table) >= 8 and len(values) > 1:
            raise InputError(
                f"{where}: the values of column {index + 1} appear in no other. If they are labels "
                f"or IDs, give --label-column {index + 1} or --id-column {index + 1}; if they are "
                "symbols, give --format tokens."
            )
    return found


def find_layout(
    path: Path, header: Row | None, rows: list[Row], columns: Columns, *, need_labels: bool
) -> Layout:
    """Take each column from the options, else from the header, else from what it holds."""
    table = [[canonical(cell) for cell in cells] for cells in _sample(rows)]
    where = place(path, (header or rows[0]).number)
    width = len(header.cells) if header else max(map(len, table))
    names = header.cells if header else None
    chosen = {
        role: find_column(path, name, names, width)
        for role, name in vars(columns).items()
        if name is not None and (role, name) != ("label", "none")
    }
    if len(set(chosen.values())) < len(chosen):
        raise InputError(f"{path}: two of the column options name the same column. Change one.")
    roles = [_role(name) or (None if name or i else "id") for i, name in enumerate(names or [])]
    for role in _NAMES:
        found = [i for i, each in enumerate(roles) if each == role and i not in chosen.values()]
        if role in chosen or not found:
            continue
        matters = role == "sequence" or (role == "label" and need_labels and not columns.label)
        if len(found) > 1 and matters:
            raise InputError(f"{where}: several columns could be the {role}. Give --{role}-column.")
        chosen[role] = found[-1]

    free = [index for index in range(width) if index not in chosen.values()]
    if "sequence" not in chosen:
        if not free:
            raise InputError(f"{where}: no column is left for sequences. Give --sequence-column.")
        if (guess := 0 if width == 1 else _guess_sequence(where, table, free)) is not None:
            chosen["sequence"] = guess
            free.remove(guess)
        else:
            free = _edge_columns(where, table, free)

    counts = {index: Counter(_column([row.cells for row in rows], index)) for index in free}
    # Without a header, a column that has one value throughout is the label of a single class.
    fewest = 2 if header or len(rows) == 1 else 1
    labels = [
        i for i in free if fewest <= len(counts[i]) <= max(len(rows) / 2, min(2, len(rows) - 1))
    ]
    labels = [index for index in labels if len(counts[index]) > 1] or labels[:1]
    if "label" not in chosen and labels:
        if len(labels) > 1 and need_labels and columns.label is None:
            raise InputError(
                f"{where}: columns {labels[0] + 1} and {labels[1] + 1} could each hold the labels. "
                "Give --label-column with one of them, or with 'none'."
            )
        if len(labels) == 1:
            chosen["label"] = labels[0]
    ids = [index for index in free if index not in labels and 2 * len(counts[index]) > len(rows)]
    return Layout(
        chosen.get("sequence"), chosen.get("label"), chosen.get("id", next(iter(ids), None))
    )
