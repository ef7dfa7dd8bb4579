"""Files of points on a manifold: reading them, and writing others in the same convention."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mm_jax.io import point_forms
from mm_jax.io.delimited import find_column
from mm_jax.io.errors import InputError
from mm_jax.io.number_tables import NumberTable, read_number_table
from mm_jax.io.point_columns import Layout, find_layout
from mm_jax.io.writing import replacing, write_csv

MAX_LABELS = 1000
_DESCRIPTIONS = {
    "places": "latitudes and longitudes",
    "directions": "unit vectors",
    "rotations": "rotation matrices",
    "covariances": "covariance matrices",
}


@dataclass(frozen=True)
class PointData:
    """Points in float64: unit vectors, quaternions (w, x, y, z), matrices or plain vectors."""

    table: NumberTable
    layout: Layout
    points: np.ndarray
    weights: np.ndarray | None
    label_column: int | None
    groups: dict[Any, np.ndarray]  # each label's rows; the one key is None if there are no labels

    def notes(self) -> list[str]:
        """How the file was understood."""
        names = [self.table.name(column) for column in self.layout.columns]
        shown = ", ".join(names if len(names) <= 9 else [*names[:2], "...", names[-1]])
        form = _DESCRIPTIONS.get(self.layout.form, self.layout.form)
        return [f"Read {len(self.points):,} {form} from the columns {shown}.", *self.table.notes]


def _degrees_per_unit(table: NumberTable, layout: Layout) -> float:
    labels = [row for row in (table.header or [], table.units) if len(row) > max(layout.columns)]
    names = (" ".join(row[column] for row in labels).casefold() for column in layout.columns)
    radians = all(re.search(r"(?<!g)rad(ians?)?\b", name) for name in names)
    return math.degrees(1) if radians else 1.0


def _points(table: NumberTable, layout: Layout, ridge: float) -> np.ndarray:
    values = np.full((len(table.columns[0]), max(layout.slots) + 1), np.nan)
    values[:, layout.slots] = table.numbers(layout.columns)
    match layout.form:
        case "places":
            return point_forms.from_places(values * _degrees_per_unit(table, layout), table.where)
        case "directions":
            return point_forms.from_unit_vectors(values, table.where, "vector")
        case "quaternions":
            return point_forms.from_unit_vectors(values, table.where, "quaternion")
        case "rotations":
            return point_forms.from_rotation_matrices(values, table.where)
        case "covariances":
            return point_forms.from_covariances(values, table.where, ridge)
    return values


def _weights(table: NumberTable, column: int) -> np.ndarray:
    weights = table.numbers([column])[:, 0]
    point_forms.refuse_first(
        table.where,
        weights < 0,
        lambda row: f"the weight {weights[row]:g} in column {table.name(column)} is negative",
        "Remove such rows, or make weights that are zero or more",
    )
    return weights


def _groups(table: NumberTable, column: int | None) -> dict[Any, np.ndarray]:
    if column is None:
        return {None: np.arange(len(table.columns[0]))}
    groups: dict[Any, list[int]] = {}
    for row, label in enumerate(table.cells(column)):
        groups.setdefault(str(label), []).append(row)
        if len(groups) > MAX_LABELS:
            raise InputError(
                f"{table.path}: column {table.name(column)} has over {MAX_LABELS:,} labels, "
                "which is the limit. Give --by a column whose values repeat."
            )
    return {label: np.array(rows) for label, rows in groups.items()}


def read_points(
    path: Path,
    manifold: str,
    *,
    columns: str | None = None,
    order: str | None = None,
    weights: str | None = None,
    by: str | None = None,
    ridge: float = 0.0,
    header: bool | None = None,
) -> PointData:
    """Read and check a file. The arguments are the options of `mm-jax herd`."""
    table = read_number_table(path, header=header)
    shape = table.entry_shape
    if len(shape) == 2 and (manifold not in ("spd", "rotation") or shape[0] != shape[1]):
        raise InputError(
            f"{path}: each entry is {shape[0]} x {shape[1]}. Only square matrices, with --manifold "
            "spd or rotation, may have two axes; save other points as [n, d]."
        )
    weight_column, label_column = (
        None if name is None else find_column(path, name, table.header, len(table.columns))
        for name in (weights, by)
    )
    taken = [column for column in (weight_column, label_column) if column is not None]
    if len(shape) == 2 and (taken or (manifold == "rotation" and shape != (3, 3))):
        raise InputError(
            f"{path}: an [n, d, d] array has no weights or labels, and rotations need d = 3. "
            "Flatten it to [n, d * d], and add any such columns."
        )
    layout = find_layout(table, manifold, columns, order, taken)
    points = _points(table, layout, ridge)
    shares = None if weight_column is None else _weights(table, weight_column)
    groups = _groups(table, label_column)
    for label, rows in groups.items():
        if shares is not None and not shares[rows].any():
            whose = "" if label is None else f" with the label {label!r}"
            raise InputError(
                f"{table.where(rows[0])}: all the rows{whose} have a weight of zero. "
                "Remove them, or change --weights."
            )
    return PointData(table, layout, points, shares, label_column, groups)


def _values(data: PointData, points: np.ndarray) -> np.ndarray:
    """The inverse of `_points`, with one column for each of the layout's."""
    table, layout = data.table, data.layout
    if layout.form == "places":
        points, unit = point_forms.to_places(points), _degrees_per_unit(table, layout)
        if unit * table.numbers(layout.columns[1:]).max() > 180.001:
            points[:, 1] %= 360
        points = points / unit
    elif layout.form == "rotations":
        points = point_forms.to_rotations(points).as_matrix()
    return points.reshape(len(points), -1)[:, layout.slots]


def _column_names(data: PointData) -> list[str]:
    """The file's own, or for a file without a header, names that read back the same way."""
    if data.table.header:
        return data.table.header
    names, layout = [f"column_{k + 1}" for k in range(len(data.table.columns))], data.layout
    size = math.isqrt(len(layout.slots))
    for column, slot in zip(layout.columns, layout.slots, strict=True):
        if layout.form in ("rotations", "covariances"):
            names[column] = f"m{slot // size}_{slot % size}"
        elif layout.form == "quaternions":
            names[column] = "q" + "wxyz"[slot]
        else:
            names[column] = (
                ("latitude", "longitude")[slot] if layout.form == "places" else f"x{slot}"
            )
    return names


def is_array_path(path: Path) -> bool:
    return path.suffix.casefold() == ".npy"


def _write_array(path: Path, array: np.ndarray) -> None:
    with replacing(path) as file:
        np.save(file, array, allow_pickle=False)


def _write_columns(
    path: Path, names: list[str], columns: list[Any], weights: np.ndarray | None
) -> None:
    if weights is not None:
        name = "weight"
        while name in map(str.casefold, names):
            name = "optimal_" + name
        names, columns = [*names, name], [*columns, weights.tolist()]
    write_csv(path, names, zip(*columns, strict=True))


def write_points(
    path: Path, data: PointData, points: np.ndarray, labels: list[Any], weights: np.ndarray | None
) -> None:
    """Write new points in the columns and convention of `data`, with any labels and weights."""
    layout, values = data.layout, _values(data, points)
    if is_array_path(path):
        if layout.form == "covariances":
            return _write_array(path, points)
        if layout.form == "rotations":
            return _write_array(path, point_forms.to_rotations(points).as_matrix())
        return _write_array(path, values[:, np.argsort(layout.columns)])
    columns = {} if data.label_column is None else {data.label_column: labels}
    columns |= dict(zip(layout.columns, values.T.tolist(), strict=True))
    names, kept = _column_names(data), sorted(columns)
    return _write_columns(path, [names[k] for k in kept], [columns[k] for k in kept], weights)


def write_rows(path: Path, data: PointData, rows: np.ndarray, weights: np.ndarray | None) -> None:
    """Write whole rows of the input, with any weights."""
    table = data.table
    if is_array_path(path):
        return _write_array(path, table.columns.T[rows].reshape(len(rows), *table.entry_shape))
    # Other columns may be IDs, and are touched only if the file is known to have decimal commas.
    commas = any("," in str(cell) for cell in table.columns[data.layout.columns[0]][:1000])
    plain = {*data.layout.columns, *(table.numeric if commas else [])} - {data.label_column}
    whole = (table.cells(column, respell=column in plain) for column in range(len(table.columns)))
    columns = [[cells[row] for row in rows] for cells in whole]
    return _write_columns(path, _column_names(data), columns, weights)
