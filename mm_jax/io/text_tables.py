"""Finding the header and the rows of numbers in delimited text, among whatever else it holds."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mm_jax.io.delimited import Row, common_marks, split_rows
from mm_jax.io.errors import InputError, place
from mm_jax.io.numerals import is_missing, is_number
from mm_jax.io.reading import Line, text_lines

MAX_ROWS = 2_000_000
MAX_CELLS = 30_000_000
# Lines of preamble that do not count against the limit.
_SPARE_LINES = 1000

_COMMENT = re.compile(r"\s*(#+|%+|//)\s*((columns?|fields?|format)\s*[:=])?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|deg(rees?)?(_\w+)?|°|rad(ians?)?|k?m|m?s|utc", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_BRACKETED = re.compile(r"\s*[\[(]+([-+\d.,eE\s]+)[\])]+,?\s*")


class TextTable(NamedTuple):
    header: list[str] | None
    units: list[str]  # the row under the header, if there is one
    rows: list[Row]  # all as wide as the header
    numeric: list[int]  # the columns that are meant to hold numbers
    delimiter: str | None
    notes: list[str]


def require_within_limits(path: Path, rows: int, cells: int = 0) -> None:
    if rows > MAX_ROWS or cells > MAX_CELLS:
        raise InputError(
            f"{path}: over the limit of {MAX_ROWS:,} rows, or of {MAX_CELLS:,} cells of text. "
            "Thin it out, or save wide data as .npy."
        )


def _cells(text: str, delimiter: str | None) -> list[str]:
    """A rough split, for telling what kind of line this is."""
    parts = text.split(None if delimiter == " " else delimiter or "\0")
    return [part.strip().strip('"') for part in parts]


def _delimiter(lines: list[Line]) -> str | None:
    """The mark that leaves the most numbers, since a column of text may hold any of the others."""
    sample, marks = lines[:: len(lines) // 10 + 1], common_marks(lines)
    counts = {
        mark: sum(is_number(cell) for line in sample for cell in _cells(line.text, mark)[:50])
        for mark in marks
        if mark != " "
    }
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    return " " if " " in marks else next(iter(marks), None)


def _split(path: Path, data: bytes) -> tuple[list[Row], list[Line], list[Line], str | None]:
    require_within_limits(path, max(data.count(b"\n"), data.count(b"\r")) - _SPARE_LINES)
    lines, comments = [], []
    for line in text_lines(path, data):
        if _COMMENT.match(line.text):
            comments.append(line)
        elif printed := _BRACKETED.fullmatch(line.text):
            lines.append(line._replace(text=printed[1]))
        elif line.text.strip() and not line.text.startswith("```"):
            lines.append(line)
    if not lines:
        return [], [], [], None
    delimiter = _delimiter(lines[len(lines) // 2 :])
    require_within_limits(path, 0, len(lines) * len(_cells(lines[-1].text, delimiter)))
    if delimiter == " ":
        lines = [Line(number, text.partition(" #")[0]) for number, text in lines]
    rows = split_rows(path, lines, delimiter)
    for row in rows:
        number, mark, _ = row.cells[-1].partition(" #")
        if mark and is_number(number.strip()):
            row.cells[-1] = number.strip()
    return rows, lines, comments, delimiter


def _numeric_columns(rows: list[Row], share: float) -> list[int]:
    sample = [row.cells for row in rows[:: len(rows) // 50 + 1]]

    def is_numeric(column: int) -> bool:
        cells = [row[column] for row in sample if column < len(row) and row[column]]
        numbers, gaps = sum(map(is_number, cells)), sum(map(is_missing, cells))
        return numbers > 0 and numbers >= share * (len(cells) - gaps)

    return [column for column in range(max(map(len, sample))) if is_numeric(column)]


def _is_units(cells: list[str]) -> bool:
    """A row of units and dashes, or one with enough known units to vouch for the rest."""
    known = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    blank = sum(cell in ("", "-") for cell in cells)
    return known + blank == len(cells) or 3 * known >= len(cells)


def _is_data(cells: list[str], numeric: list[int], width: int) -> bool:
    if _is_units(cells) and not any(map(is_number, cells)):
        return False
    own = [cells[column] for column in numeric if column < len(cells) and cells[column]]
    if 2 * len(cells) <= width or (len(cells) < width and not is_number(cells[0])):
        return all(map(is_number, cells))
    return any(map(is_number, own)) or (bool(own) and all(map(is_missing, own)))


def _first_data_row(rows: list[Row], numeric: list[int], width: int) -> int:
    """A row that ends in empty cells looks like a title, unless it stands under the header."""

    def has_numbers(cells: list[str]) -> bool:
        return any(is_number(cells[column]) for column in numeric if column < len(cells))

    start = above = next((k for k, r in enumerate(rows) if _is_data(r.cells, numeric, width)), 0)
    while above and has_numbers(rows[above - 1].cells):
        above -= 1
    return above if above and len(rows[above - 1].cells) >= width else start


def _counts_columns(rows: list[Row], numeric: list[int]) -> bool:
    """Whether the first row runs 0, 1, 2, ... or through some years, above rows of fractions."""
    first = rows[0].cells
    counted = [column for column in numeric if column < len(first) and first[column].isdecimal()]
    values = [int(first[column]) for column in counted]
    others = (cell for column, cell in enumerate(first) if column not in counted)
    if len(values) < 2 or len(rows) < 3 or any(map(is_number, others)):
        return False
    below = [row.cells[k] for row in rows[1:20] for k in counted if k < len(row.cells)]
    consecutive = values == [*range(values[0], values[0] + len(values))]
    fractional = 2 * sum(not cell.lstrip("-").isdecimal() for cell in below) >= len(below)
    return consecutive and fractional and (values[0] == 0 or 1800 < values[0] < 2200)


def _heading(leading: list[Row], width: int) -> list[Row]:
    """Of the rows above the numbers: the header, if there is one, and any row of units."""
    wide = [row for row in leading if len(row.cells) >= max(width - 1, min(width, 2))]
    if len(wide) > 1 and _is_units(wide[-1].cells):
        return wide[-2:]
    return wide[-1:]


def _commented_header(comments: list[Line], width: int) -> list[str] | None:
    """The last comment that names every column, as `numpy.savetxt` and TUM's files have it."""
    for line in comments[::-1]:
        text = _COMMENT.sub("", line.text, count=1).strip()
        for cells in re.split(r"\s*[\t;,|]\s*", text), text.split():
            if len(cells) == width and all(cells[1:]) and not any(map(is_number, cells)):
                return [cell.strip('"') for cell in cells]
    return None


def _aligned(path: Path, header: Row, text: str, rows: list[Row], width: int) -> list[str] | None:
    """The header's names over their columns, where there are not as many of them."""
    names = header.cells
    if len(names) > width and not re.search("[\t;,|]", text):
        # Spaces split "height (m)" too. A line that is still too long is a title.
        names = re.split(r" (?![(\[])", " ".join(names))
        return names if len(names) == width else None
    if len(names) >= width or text.rstrip(" ").endswith(tuple("\t;,|")):
        return names
    labels = [row.cells[0] for row in rows]
    if len(set(labels)) == len(labels) and (labels[0] in "01" or not is_number(labels[0])):
        # R and pandas may leave out the name of a first column that labels the rows.
        return ["", *names]
    raise InputError(
        f"{place(path, header.number)}: the header has {len(names)} names for {width} columns. "
        "Name every column, and quote any cell that holds the delimiter."
    )


def _hidden_rows(comments: list[Line], delimiter: str | None, numeric: list[int]) -> list[str]:
    """A row whose label starts with # cannot be told from one that was commented out."""

    def is_row(line: Line) -> bool:
        cells = _cells(line.text, delimiter)
        return all(column < len(cells) and is_number(cells[column]) for column in numeric)

    found = [line.number for line in comments if is_row(line)]
    return [
        f"Warning: line {first} and {len(found) - 1} more look like rows, but were skipped as "
        "comments. To keep them, put their first cell in quotes."
        for first in found[:1]
    ]


def _fill_out(path: Path, rows: list[Row], least: int, most: int, width: int) -> None:
    for row in rows:
        if not least <= len(row.cells) <= most:
            raise InputError(
                f"{place(path, row.number)}: has {len(row.cells)} cells, and others have {width}. "
                "Mend or remove the row, and quote any cell that holds the delimiter."
            )
        row.cells.extend([""] * (most - len(row.cells)))


def _refuse_total(path: Path, rows: list[Row]) -> None:
    """A spreadsheet's last row of sums would pass for one more point."""
    label = next(filter(None, rows[-1].cells))
    if (
        len(rows) > 1
        and _TOTAL.fullmatch(label)
        and not any(label in row.cells for row in rows[:-1])
    ):
        raise InputError(
            f"{place(path, rows[-1].number)}: {label!r} looks like a row of totals. "
            "Remove or rename it."
        )


def parse_table(path: Path, data: bytes, has_header: bool | None) -> TextTable:
    """Whether there is a header is detected, unless it is given."""
    rows, lines, comments, delimiter = _split(path, data)
    # The later rows are data even if the file starts with a long preamble.
    later = rows[len(rows) // 2 :]
    if not rows or not (numeric := _numeric_columns(later, 0.5)):
        raise InputError(f"{path}: has no rows of numbers. Give a table, such as a CSV file.")
    early = [row for row in rows[: len(rows) // 2][-20:] if is_number(row.cells[-1])]
    widths = Counter(len(row.cells) for row in early + later)
    width = max(widths, key=lambda each: (widths[each], each))
    start = _first_data_row(rows, numeric, width)
    heading, notes = _heading(rows[:start], width), []
    if has_header is False:
        heading, start = [], 0
    elif (
        not heading
        and len(rows) > start + 1
        and (has_header or _counts_columns(rows[start:], numeric))
    ):
        heading = [rows[start]]
        notes += (
            [] if has_header else [f"Took line {rows[start].number} for a header; see --no-header."]
        )
    header = None
    if heading:
        rows = [r for r in rows if r.number > heading[-1].number and r.cells != heading[0].cells]
        text = next(line.text for line in lines if line.number == heading[0].number)
        header = _aligned(path, heading[0], text, rows, width)
    else:
        rows = rows[start:]
    if header is None and has_header is not False:
        header = _commented_header([c for c in comments if c.number < rows[0].number], width)
    require_within_limits(path, len(rows))
    _refuse_total(path, rows)
    most = max(width, len(header or []))
    # Between other marks a cell can be empty, but between spaces a lost one shifts the rest.
    _fill_out(path, rows, width if delimiter == " " else 0, most, width)
    header = header and header + [""] * (most - len(header))
    # A column that is partly numbers must be refused for the rest, and not passed over as text.
    numeric = sorted({*_numeric_columns(rows, 0.2), *(k for k in numeric if k < most)})
    notes += _hidden_rows(comments, delimiter, numeric)
    return TextTable(
        header, heading[1].cells if heading[1:] else [], rows, numeric, delimiter, notes
    )
