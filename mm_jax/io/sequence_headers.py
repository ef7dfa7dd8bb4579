"""Whether a table of sequences has a header, and what its names mean."""

import re
from collections.abc import Collection

from mm_jax.io.delimited import Row
from mm_jax.io.records import canonical

NAMES = {
    "sequence": {"sequence", "sequences", "seq", "seqs", "dna", "rna", "symbols", "tokens"},
    "label": {"label", "labels", "class", "target", "category"},
    "id": {"id", "name", "identifier", "accession", "instance", "index", "unnamed: 0"},
}
# Layout is judged from this many rows and columns, so that it costs nothing on a large file.
SAMPLE = 1000

_ATOM = re.compile(r".?|[+-]?\d{1,3}|(?i:nan?)")
_CAPTION = re.compile(r"[^\W\d][\w .()/-]{0,39}")
_MOST_TITLE_ROWS = 8


def is_nucleotides(text: str) -> bool:
    head = text[:SAMPLE].upper()
    return len(head) >= 4 and sum(map(head.count, "ACGTUN-")) >= 0.8 * len(head)


def role_of(name: str) -> str | None:
    """The role that a header gives its column. In 'Sequence ID' the last word decides."""
    name = name.casefold()
    last = re.split(r"[\s_.-]+", name)[-1]
    return next((role for role, names in NAMES.items() if name in names or last in names), None)


def are_atoms(cells: Collection[str]) -> bool:
    """Whether each cell is one character or a small number."""
    return all(_ATOM.fullmatch(canonical(cell)) for cell in cells)


def sample_rows(rows: list[Row]) -> list[list[str]]:
    return [row.cells for row in rows[:: len(rows) // SAMPLE + 1]]


def column_of(table: list[list[str]], index: int) -> list[str]:
    return [cells[index] for cells in table if index < len(cells)]


def mostly(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_caption(cell: str, below: list[str], width: int) -> bool:
    """Whether a cell is a word above numbers, or above sequences spelled quite differently."""
    if not _CAPTION.fullmatch(cell) or len(set(cell)) < 3:
        return False
    if width > 1 and len(below) > 1 and all(text.isdecimal() for text in below):
        return True
    if mostly([is_nucleotides(text) for text in below]):
        return not set(cell.upper()) <= set("ACGTUNRYKMSWBDHV-.")
    text = "".join(text[:SAMPLE] for text in below)
    letters = set(text)
    strange = len(text) >= 8 * len(letters) > 0 and mostly([c not in letters for c in cell])
    return strange and mostly([len(text) >= 4 for text in below])


def _is_named(cells: list[str], body: list[list[str]], given: set[str], spaced: bool) -> bool:
    """Whether a row has the usual column names. In prose, such a word proves nothing."""
    known = [bool(role_of(cell)) or cell.casefold() in given for cell in cells]
    fits = not body or mostly([len(row) <= len(cells) for row in body])
    return fits and (mostly(known) if spaced else any(known))


def _is_unnamed_header(cells: list[str], body: list[list[str]], seen: set[str]) -> bool:
    """Whether the first row is of another kind than those below it."""
    if not body or max(map(len, body)) > len(cells):
        return False
    if cells[0] == "":
        # pandas and R leave the heading of their row numbers empty.
        return len(set(column_of(body, 0))) == len(body) > 1 and len(set(cells)) == len(cells)
    if len(cells) > 2 and cells == [str(number) for number in range(len(cells))]:
        return mostly([cell not in seen for cell in cells])
    if seen & set(cells) or len(set(cells)) < len(cells):
        return False
    repetitive = len(body) >= 8 and 4 * len(seen) <= sum(map(len, body))
    if len(cells) > 2 and (repetitive or (are_atoms(seen) and not are_atoms(cells))):
        return True
    return any(_is_caption(cell, column_of(body, i), len(cells)) for i, cell in enumerate(cells))


def split_header(rows: list[Row], given: set[str], *, spaced: bool) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data. Title rows above it are dropped.

    Args:
        given: column names from the user, in lower case.
        spaced: whether the cells were split at spaces.
    """
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if any(is_nucleotides(cell) and cell.casefold() not in given for cell in row.cells):
            break
        # Files that were joined repeat their header.
        rest = [other for other in rows[index + 1 :] if other.cells != row.cells]
        body = sample_rows(rest)
        seen = {cell for cells in body for cell in cells[:SAMPLE]}
        recurs = any(cell in seen and len(cell) > 1 and not cell.isdecimal() for cell in row.cells)
        named = not recurs and _is_named(row.cells, body, given, spaced)
        if named or (index == 0 and _is_unnamed_header(row.cells, body, seen)):
            return row, rest
        if len(row.cells) > 2:
            break
    return None, rows
