"""Which columns of a table hold sequences, labels and IDs."""

import re
from pathlib import Path
from typing import NamedTuple

from mm_jax.io.delimited import Row, find_column
from mm_jax.io.errors import InputError, place
from mm_jax.io.records import canonical
from mm_jax.io.sequence_headers import (
    NAMES,
    SAMPLE,
    are_atoms,
    column_of,
    is_nucleotides,
    mostly,
    role_of,
    sample_rows,
)

_SEQUENCE = re.compile(r"[^\W\d_]+\*?|\d+|\S+([ ,;]+\S+){2,}")
# Text this long is a sequence, not a word.
_LONG = 12


class Layout(NamedTuple):
    """Column indices. With no sequence column, each of the other cells is one symbol."""

    sequence: int | None
    label: int | None
    id: int | None


def _is_foreign(table: list[list[str]], index: int) -> bool:
    """Whether no value of a column appears in any other."""
    values = set(column_of(table, index))
    return not any(values.intersection(row[:index] + row[index + 1 :]) for row in table)


def _guess_sequence(where: str, table: list[list[str]], free: list[int]) -> int | None:
    """The column of whole sequences, or None if the cells are single symbols."""
    if len(free) > 50:
        return None
    cells = {index: column_of(table, index) for index in free}
    full = [index for index in free if 2 * len(cells[index]) > len(table)]
    length = {index: sum(map(len, cells[index])) / len(cells[index]) for index in full}
    found = [index for index in full if mostly([is_nucleotides(text) for text in cells[index]])]
    if len(found) > 2:
        return None
    if not found and (len(table) > 1 or len(free) == 1) and len(set(map(len, table))) == 1:
        # Words repeat, where sequences mostly do not.
        varied = min(len(table) / 2, 20)
        found = [
            index
            for index in full
            if length[index] >= 4
            and mostly([bool(_SEQUENCE.fullmatch(text[:SAMPLE].strip())) for text in cells[index]])
            and (len(set(cells[index])) > varied or length[index] >= _LONG)
        ]
        short = len(free) > 3 and all(length[index] < _LONG for index in found)
        if short or not all(_is_foreign(table, index) for index in found):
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
    inner = {cell for row in table for cell in row[free[0] + 1 : -1][:SAMPLE]}
    found = []
    for index in edges if inner and len(table) > 1 else []:
        values = set(column_of(table, index))
        numbering = len(values) == len(table) >= max(8, 2 * len(inner))
        foreign = len(values) > 1 and _is_foreign(table, index)
        if numbering or (foreign and are_atoms(inner) and not are_atoms(values)):
            found.append(index)
        elif foreign and len(table) >= 8:
            raise InputError(
                f"{where}: the values of column {index + 1} appear in no other. If they are labels "
                f"or IDs, give --label-column {index + 1} or --id-column {index + 1}; if they are "
                "symbols, give --format tokens."
            )
    return found


def _from_header(where: str, names: list[str], chosen: dict[str, int], labels: bool) -> None:
    """Choose the columns that the header names, for the roles that have none yet."""
    roles = [role_of(name) for name in names]
    if names[0] == "":
        roles[0] = "id"
    if names[-1].casefold() == "y" and "label" not in roles:
        roles[-1] = "label"
    for role in NAMES:
        found = [i for i, each in enumerate(roles) if each == role and i not in chosen.values()]
        if role in chosen or not found:
            continue
        found = [index for index in found if names[index].casefold() in NAMES[role]] or found
        if len(found) > 1 and (role == "sequence" or (role == "label" and labels)):
            raise InputError(f"{where}: several columns could be the {role}. Give --{role}-column.")
        chosen[role] = found[-1]


def find_layout(
    path: Path, header: Row | None, rows: list[Row], columns: dict[str, str], *, strict_labels: bool
) -> Layout:
    """Take each column from the options, else from the header, else from what it holds.

    Args:
        columns: the user's name or number for each role that they gave; a label may be "none".
    """
    table = [[canonical(cell) for cell in cells] for cells in sample_rows(rows)]
    where, names = place(path, (header or rows[0]).number), header.cells if header else None
    width = len(names) if names else max(map(len, table))
    strict_labels = strict_labels and "label" not in columns
    chosen = {
        role: find_column(path, name, names, width)
        for role, name in columns.items()
        if (role, name) != ("label", "none")
    }
    if len(set(chosen.values())) < len(chosen):
        raise InputError(f"{path}: two of the column options name the same column. Change one.")
    if names:
        _from_header(where, names, chosen, strict_labels)

    free = [index for index in range(width) if index not in chosen.values()]
    if "sequence" not in chosen:
        if not free:
            raise InputError(f"{where}: no column is left for sequences. Give --sequence-column.")
        if (guess := 0 if width == 1 else _guess_sequence(where, table, free)) is not None:
            chosen["sequence"] = guess
            free.remove(guess)
        else:
            free = _edge_columns(where, table, free)
            ids = column_of([row.cells for row in rows[:SAMPLE]], chosen.get("id", width))
            if 0 < 2 * len(set(ids)) <= len(ids):
                raise InputError(
                    f"{where}: the IDs repeat, as if each row were one step. Put each sequence on "
                    "one row, or give --sequence-column."
                )

    kinds = {index: len(set(column_of([row.cells for row in rows], index))) for index in free}
    # Without a header, a column that has one value throughout is the label of a single class.
    fewest, most = 2 if header or len(rows) == 1 else 1, max(len(rows) / 2, min(2, len(rows) - 1))
    labels = [index for index in free if fewest <= kinds[index] <= most]
    labels = [index for index in labels if kinds[index] > 1] or labels[:1]
    if "label" not in chosen and len(labels) == 1:
        chosen["label"] = labels[0]
    elif "label" not in chosen and labels and strict_labels:
        raise InputError(
            f"{where}: columns {labels[0] + 1} and {labels[1] + 1} could each hold the labels. "
            "Give --label-column with one of them, or with 'none'."
        )
    distinct = (index for index in free if index not in labels and 2 * kinds[index] > len(rows))
    return Layout(
        chosen.get("sequence"), chosen.get("label"), chosen.get("id", next(distinct, None))
    )
