"""Plain text and tables with one sequence on each line."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from mm_jax.io.delimited import Row, find_delimiter, split_rows
from mm_jax.io.errors import InputError, place, quoted
from mm_jax.io.reading import Line
from mm_jax.io.records import Records, canonical, from_lines
from mm_jax.io.sequence_columns import Layout, find_layout
from mm_jax.io.sequence_headers import is_nucleotides, role_of, split_header

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
# A spreadsheet's error values start with '#' too, and dropping their rows would lose data.
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")
# A spreadsheet's hint at the delimiter, and the fence around text pasted from Markdown.
_WRAPPING = re.compile(r'"?sep=."?|```\w*\s*')
_END_COMMENT = re.compile(r'\s#\s[^"]*$')


def _content(lines: list[Line], known: Collection[str]) -> list[Line]:
    """Drop blank lines and comments. Where '#' is a symbol, only '# ' starts a comment."""
    kept = [line for line in lines if line.text.strip() and not line.text.lstrip().startswith("# ")]
    kept = [line for line in kept if not _WRAPPING.fullmatch(line.text)]
    plain = [line for line in kept if not _COMMENT.match(line.text)]
    inside = find_delimiter(plain) is None and any("#" in line.text for line in plain)
    return kept if inside or "#" in known else plain


def _without_end_comments(path: Path, lines: list[Line]) -> list[Line]:
    """Cut ' # ...' off, where that cannot be a symbol among tokens."""
    cut = [Line(n, _END_COMMENT.sub("", text) if "#" in text else text) for n, text in lines]
    changed = [new for old, new in zip(lines, cut, strict=True) if old != new]
    if 2 * len(changed) > len(lines) and find_delimiter(changed) == " ":
        raise InputError(
            f"{place(path, changed[0].number)}: '#' could start a comment or be a symbol. Remove "
            "the comments, or give --format tokens."
        )
    return cut


def _tokens(text: str) -> list[str]:
    """Split a list of symbols, which a program may have written in brackets."""
    if text.startswith("[") and text.endswith("]"):
        return [token.strip("'\"") for token in _tokens(text[1:-1].strip())]
    text = text.rstrip(",; \t")
    return _SEPARATOR.split(text) if text else []


def _from_cells(path: Path, cells: list[Line], known: Collection[str]) -> Records:
    """Cells that each hold a whole sequence, its symbols run together or separated."""
    numbers, texts = [cell.number for cell in cells], [cell.text for cell in cells]
    separated = [cell for cell in cells if _SEPARATOR.search(cell.text)]
    if not separated and all(len(symbol) == 1 for symbol in known):
        return from_lines(path, texts, numbers)
    if 2 * len(separated) < len(cells) and all(len(symbol) == 1 for symbol in known):
        joined = ["".join(text.rstrip(",;").split()) for text in texts]
        if all(is_nucleotides(text) for text in joined):
            return from_lines(path, joined, numbers)
        symbols = {token for cell in separated for token in _tokens(cell.text)}
        alone = [text for text in texts if not _SEPARATOR.search(text)]
        if not all(len(text) == 1 or text in symbols for text in alone):
            raise InputError(
                f"{place(path, separated[0].number)}: {quoted(separated[0].text)} has separators, "
                "but most lines have none. Mend it, or give --format characters or tokens."
            )
    return from_lines(path, [_tokens(text) for text in texts], numbers)


def _cells(path: Path, rows: list[Row], index: int, role: str) -> list[Line]:
    for row in rows:
        if index >= len(row.cells) or not row.cells[index]:
            raise InputError(
                f"{place(path, row.number)}: column {index + 1} has no {role}. "
                "Fill it in, or remove the row."
            )
    return [Line(row.number, row.cells[index]) for row in rows]


def _optional(rows: list[Row], index: int) -> list[str]:
    return [row.cells[index] if index < len(row.cells) else "" for row in rows]


def _sequences(
    path: Path, header: Row | None, rows: list[Row], layout: Layout, known: Collection[str]
) -> Records:
    if layout.sequence is None:
        others = layout.label, layout.id
        symbols = [row.cells for row in rows]
        if others != (None, None):
            symbols = [[c for i, c in enumerate(cells) if i not in others] for cells in symbols]
        for cells in symbols:
            while cells and not cells[-1]:
                cells.pop()
        return from_lines(path, symbols, [row.number for row in rows])
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    width = len(header.cells) if header else usual
    if long := next((row for row in rows if len(row.cells) > width), None):
        raise InputError(
            f"{place(path, long.number)}: {len(long.cells)} cells, where {width} are expected. "
            "Put quotes around a cell that holds the separator."
        )
    return _from_cells(path, _cells(path, rows, layout.sequence, "sequence"), known)


def _commented_header(lines: list[Line], first: Line) -> list[Line]:
    """The header as `numpy.savetxt` writes it: in a comment just above the data."""
    if first.number == 1 or "#" not in (above := lines[first.number - 2]).text:
        return []
    text = above.text.lstrip("# ")
    for mark in ",;\t":
        cells = [cell.strip() for cell in text.split(mark)]
        plain = all(" " not in cell for cell in cells) and any(map(role_of, cells))
        if plain and len(cells) == len(first.text.split(mark)) > 1:
            return [Line(above.number, text)]
    return []


def read_plain(path: Path, lines: list[Line], form: str, known: Collection[str]) -> Records:
    """Take the lines as they stand: as "characters", as "tokens", or all as one "series"."""
    lines = _content(lines, known)
    numbers = [line.number for line in lines]
    if form == "characters":
        return from_lines(path, [line.text for line in lines], numbers)
    records = from_lines(path, [_tokens(line.text.strip()) for line in lines], numbers)
    return (
        replace(records, lengths=records.lengths.sum(keepdims=True))
        if form == "series"
        else records
    )


def read_table(
    path: Path,
    lines: list[Line],
    columns: dict[str, str],
    *,
    has_header: bool | None,
    known: Collection[str],
    strict_labels: bool,
) -> Records:
    """Read a table, of which a list of sequences is the simplest.

    Args:
        columns: the user's name or number for each role that they gave.
        has_header: None to detect it.
        known: the symbols of the alphabet, if that is already settled.
        strict_labels: whether an unclear or empty label is an error.
    """
    content = _content(lines, known)
    if content and re.match(r'\s*(\{\s*"|\[\s*[\[{]|\[\s*$)', content[0].text):
        where = place(path, content[0].number)
        raise InputError(f"{where}: this looks like JSON. Put one sequence on each line instead.")
    if not content or (not columns and all(line.text.startswith("[") for line in content)):
        return read_plain(path, lines, "tokens", known)
    if "#" not in known:
        content = _without_end_comments(path, content)
    if has_header is None:
        content = _commented_header(lines, content[0]) + content
    delimiter = find_delimiter(content)
    header, rows = None, split_rows(path, content, delimiter)
    if has_header is None:
        given = {name.casefold() for name in columns.values() if not name.isdecimal()}
        header, rows = split_header(rows, given, spaced=delimiter == " ")
    elif has_header and rows:
        header, *rows = rows
    if not rows:
        return from_lines(path, [], [])

    cells = {canonical(cell) for row in rows[:100] for cell in row.cells[:100]}
    if header is None and not columns and cells <= set(known):
        layout = Layout(None, None, None)
    else:
        layout = find_layout(path, header, rows, columns, strict_labels=strict_labels)
    records = _sequences(path, header, rows, layout, known)
    if header:
        records.notes.append(f"{place(path, header.number)}: taken as the header.")
    if layout.id is not None:
        records = replace(records, ids=_optional(rows, layout.id))
    if columns.get("label") == "none":
        layout = layout._replace(label=None)
    if layout.label is not None:
        if strict_labels:
            _cells(path, rows, layout.label, "label")
        records = replace(records, labels=[*map(canonical, _optional(rows, layout.label))])
    if len(rows[0].cells) > 1 and any(index is not None for index in layout):
        roles = [f"{role} {i + 1}" for role, i in layout._asdict().items() if i is not None]
        records.notes.append(f"{path}: the columns are {', '.join(roles)}.")
    return records
