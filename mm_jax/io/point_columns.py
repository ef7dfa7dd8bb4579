"""Which columns of a table hold a point, and in what convention."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from mm_jax.io.delimited import find_column
from mm_jax.io.errors import InputError
from mm_jax.io.number_tables import NumberTable

_PLACE = r"(.*[\W_]|decimal|)(?:{})([\W_].*|deg|rad|)"
_LATITUDE = re.compile(_PLACE.format("lat|latitude|dec|declination"))
_LONGITUDE = re.compile(_PLACE.format("lon|lng|long|longitude|ra|right.ascension"))
_ENTRY = re.compile(r"(.*?)(\d+)[\W_]+(\d+)\]?|(\D*)(\d)(\d)|(.*)([xyz])([xyz])")
_IDENTIFIER = re.compile(r"#?|unnamed: \d+|(.*[\W_])?(id|index)")
_WANTED = {
    "sphere": "latitude and longitude, in that order, or the coordinates of a unit vector",
    "rotation": "the 4 columns of a quaternion, with --order, or the 9 of a rotation matrix",
    "spd": "the d x d entries of a matrix, row by row",
    "euclidean": "the coordinates",
}


class Layout(NamedTuple):
    """`columns[k]` holds entry `slots[k]` of a point's flattened standard form.

    That is (latitude, longitude) for `places`, (w, x, y, z) for `quaternions`, and row by row for
    `rotations` and `covariances`. The other forms are `directions` and `vectors`.
    """

    form: str
    columns: list[int]
    slots: list[int]


def _bare(name: str) -> str:
    """In lower case, without a unit in brackets."""
    return re.sub(r"\s*[(\[][^\d]*[)\]]$", "", name).casefold()


def _by_letter(names: dict[int, str]) -> list[dict[str, int]]:
    """Sets of names that differ only in one of the letters w, x, y and z."""
    groups: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for column, name in names.items():
        for match in re.finditer("[wxyz]", name):
            groups[name[: match.start()], name[match.end() :]][match[0]] = column
    return list(groups.values())


def _by_entry(names: dict[int, str]) -> Iterator[tuple[int, dict[tuple[int, int], int]]]:
    """The size of each matrix whose entries are named, and the column of each (i, j)."""
    groups: dict[str, dict[tuple[int, int], int]] = defaultdict(dict)
    for column, name in names.items():
        if match := _ENTRY.fullmatch(name):
            stem, *indices = (part for part in match.groups() if part is not None)
            i, j = (int(index) if index.isdecimal() else "xyz".index(index) for index in indices)
            groups[stem][i, j] = column
    for group in groups.values():
        first, last = min(map(min, group)), max(map(max, group))
        yield last - first + 1, {(i - first, j - first): c for (i, j), c in group.items()}


def _matrices(names: dict[int, str], form: str) -> Iterator[Layout]:
    for size, entries in _by_entry(names):
        if size < 2 or len(entries) not in (size**2, size * (size + 1) // 2):
            continue
        mirrored = {*entries, *((j, i) for i, j in entries)} == {*product(range(size), repeat=2)}
        if mirrored and (form == "covariances" or len(entries) == 9):
            yield Layout(form, list(entries.values()), [i * size + j for i, j in entries])


def _named(names: dict[int, str], manifold: str) -> list[Layout]:
    """Every reading that the names alone settle."""
    if manifold == "spd":
        return list(_matrices(names, "covariances"))
    letters = _by_letter(names)
    if manifold == "rotation":
        quaternions = [[group[each] for each in "wxyz"] for group in letters if len(group) == 4]
        found = [Layout("quaternions", columns, [0, 1, 2, 3]) for columns in quaternions]
        return found or list(_matrices(names, "rotations"))
    if manifold == "euclidean":
        return []
    latitudes, longitudes = (
        {
            match.groups(): column
            for column, name in names.items()
            if (match := pattern.fullmatch(name))
        }
        for pattern in (_LATITUDE, _LONGITUDE)
    )
    stems = [stem for stem in latitudes if stem in longitudes]
    # Beside lat and lon, a pair such as lat_error and lon_error is no rival.
    stems = [stem for stem in stems if not stem[1]] or stems
    pairs = [[latitudes[stem], longitudes[stem]] for stem in stems]
    triples = [[group[each] for each in "xyz"] for group in letters if set(group) == set("xyz")]
    places = [Layout("places", pair, [0, 1]) for pair in pairs]
    return places or [Layout("directions", triple, [0, 1, 2]) for triple in triples]


def _form(manifold: str, count: int) -> str | None:
    """What so many columns hold, if their names say nothing."""
    if manifold == "rotation":
        return {4: "quaternions", 9: "rotations"}.get(count)
    if manifold == "spd":
        return "covariances" if count and math.isqrt(count) ** 2 == count else None
    if manifold == "sphere":
        return "directions" if count >= 2 else None
    return "vectors" if count else None


def _likeliest(table: NumberTable, names: dict[int, str], manifold: str) -> list[int]:
    """One numbered family of columns, such as q0 to q3, or else all but IDs and the like."""
    families = defaultdict(list)
    for column, name in names.items():
        families[re.sub(r"\d+", "0", name)].append(column)
    # A family that is one short must be refused, and not made up with some other column.
    large = [each for each in families.values() if len(each) > 2]
    fitting = [each for each in large if _form(manifold, len(each))] or large
    if len(fitting) == 1 and manifold != "euclidean":
        return fitting[0]

    def is_bookkeeping(column: int) -> bool:
        counts = table.columns[column][0].isdecimal() and _IDENTIFIER.fullmatch(names[column])
        return bool(counts) or names[column] == "timestamp"

    return [column for column in names if not is_bookkeeping(column)]


def _listed(table: NumberTable, text: str) -> list[int]:
    header = table.header or []
    parts = [part.strip() for part in text.split(",")]
    spans = [[part] if part in header else part.split(":", 1) for part in parts]
    # Where the header has numbers for names, they are all names or all places.
    numbered = any(end.isdecimal() and end not in header for span in spans for end in span)

    def find(name: str) -> int:
        names = None if numbered and name.isdecimal() else table.header
        return find_column(table.path, name.strip(), names, len(table.columns))

    columns: list[int] = []
    for span in spans:
        if find(span[0]) > find(span[-1]):
            raise InputError(f"--columns {':'.join(span)} runs backwards. Write FIRST:LAST.")
        columns += range(find(span[0]), find(span[-1]) + 1)
    if len(set(columns)) < len(columns):
        raise InputError(f"--columns {text} names a column twice. Name each once.")
    return columns


def _unnamed(table: NumberTable, manifold: str, columns: list[int], given: bool) -> Layout:
    form = _form(manifold, len(columns))
    if form == "directions" and len(columns) == 2:
        on_circle = np.median(np.abs(np.hypot(*table.numbers(columns).T) - 1)) < 0.01
        # Files have latitude first about as often as longitude, so only --columns can say.
        form = form if on_circle else "places" if given else None
    if form is None:
        found = f"--columns gives {len(columns)}" if given else f"it has {len(columns)} of numbers"
        raise InputError(
            f"{table.path}: cannot tell which columns to read ({found}). Give --columns A,B,... "
            f"or FIRST:LAST, by name or by number from 1, for {_WANTED[manifold]}."
        )
    return Layout(form, columns, list(range(len(columns))))


def _ordered(table: NumberTable, layout: Layout, listed: list[int], order: str | None) -> Layout:
    """Settle a quaternion's order. Its slots are empty if the header does not give it."""
    if not layout.slots:
        if order is None:
            raise InputError(
                f"{table.path}: nothing says which column of the quaternions is the scalar. Give "
                "--order wxyz if it is the first, or --order xyzw if the last, as in ROS and SciPy."
            )
        return layout._replace(slots=["wxyz".index(letter) for letter in order])
    spelled = [
        "".join("wxyz"[layout.columns.index(column)] for column in columns)
        for columns in (sorted(layout.columns), listed)
    ]
    if order is not None and order not in spelled:
        raise InputError(
            f"{table.path}: the header has the order {spelled[0]}, but --order says {order}. "
            "Leave out --order, or mend the header."
        )
    return layout


def find_layout(
    table: NumberTable, manifold: str, columns: str | None, order: str | None, taken: list[int]
) -> Layout:
    """Read the header, or else count columns. Those `taken` hold weights or labels."""
    listed = [] if columns is None else _listed(table, columns)
    free = listed or [column for column in range(len(table.columns)) if column not in taken]
    names = {column: _bare(table.header[column]) for column in free} if table.header else {}
    found = [
        each for each in _named(names, manifold) if not listed or len(each.columns) == len(listed)
    ]
    if len(found) > 1:
        sets = " or ".join(", ".join(map(table.name, each.columns[:4])) for each in found[:3])
        raise InputError(f"{table.path}: the points could be in {sets}. Choose with --columns.")
    if found:
        layout = found[0]
    else:
        numeric = {column: names.get(column, "") for column in set(free) & set(table.numeric)}
        guess = sorted(_likeliest(table, numeric, manifold) if names else numeric)
        layout = _unnamed(table, manifold, listed if columns else guess, bool(columns))
    if layout.form != "quaternions":
        return layout
    return _ordered(table, layout if found else layout._replace(slots=[]), listed, order)
