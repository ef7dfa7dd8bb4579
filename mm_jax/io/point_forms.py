"""Between the numbers in a file and points of a manifold, checking each row on the way in."""

import math
from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from mm_jax.io.errors import InputError

MAX_MATRIX_SIZE = 256
# How far from a unit vector or a rotation a row may be, and still count as a rounded one.
_SLACK = 0.05
# Beyond this condition number, whatever the units, a matrix is singular but for rounding.
_SINGULAR = 1e12

# Names the place of a row, for a message.
Where = Callable[[int], str]


def refuse_first(where: Where, bad: np.ndarray, fault: Callable[[int], str], remedy: str) -> None:
    """Stop at the first bad row, if there is one, and say how many more there are."""
    if len(rows := np.flatnonzero(bad)):
        others = f" (and {len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
        raise InputError(f"{where(rows[0])}: {fault(rows[0])}{others}. {remedy}.")


def _require_between(where: Where, values: np.ndarray, name: str, low: int, high: int) -> None:
    refuse_first(
        where,
        (values < low - 1e-6) | (values > high + 1e-6),
        lambda row: f"the {name} {values[row]:g} is out of range",
        f"It must be in degrees from {low} to {high}. Mend the row, or if the two columns are "
        "swapped, their names or their order in --columns",
    )


def from_places(degrees: np.ndarray, where: Where) -> np.ndarray:
    _require_between(where, degrees[:, 0], "latitude", -90, 90)
    _require_between(where, degrees[:, 1], "longitude", -180, 360)
    latitude, longitude = np.radians(degrees).T
    ring = np.cos(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], axis=1)


def to_places(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return np.degrees(np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], axis=1))


def from_unit_vectors(values: np.ndarray, where: Where, name: str) -> np.ndarray:
    lengths = np.hypot.reduce(values, axis=1)
    refuse_first(
        where,
        np.abs(lengths - 1) > _SLACK,
        lambda row: f"the {name} has length {lengths[row]:.4g}, not 1",
        "Check --columns, or divide each row by its length",
    )
    return values / lengths[:, None]


def from_rotation_matrices(values: np.ndarray, where: Where) -> np.ndarray:
    """As quaternions, which have the same geometry and are faster."""
    matrices = np.clip(values, -2, 2).reshape(-1, 3, 3)
    skewed = np.abs(matrices.mT @ matrices - np.eye(3)).max(axis=(1, 2)) > _SLACK
    remedy = "Check --columns, or mend the row"
    refuse_first(where, skewed, lambda _: "the matrix is not orthogonal", remedy)
    mirrored = np.linalg.det(matrices) < 0
    refuse_first(where, mirrored, lambda _: "the matrix is a reflection, not a rotation", remedy)
    return np.roll(Rotation.from_matrix(matrices).as_quat(), 1, axis=1)


def to_rotations(quaternions: np.ndarray) -> Rotation:
    return Rotation.from_quat(np.roll(quaternions, -1, axis=1))


def from_covariances(values: np.ndarray, where: Where, ridge: float) -> np.ndarray:
    """Entries that the file leaves out are NaN, and come from the other triangle."""
    size = math.isqrt(values.shape[1])
    if size > MAX_MATRIX_SIZE:
        raise InputError(
            f"{where(0)}: {size} x {size} is over the limit of {MAX_MATRIX_SIZE} rows."
        )
    matrices = values.reshape(-1, size, size)
    matrices = np.where(np.isnan(matrices), matrices.mT, matrices)
    largest = np.abs(matrices).max(axis=(1, 2))
    refuse_first(
        where,
        np.abs(matrices - matrices.mT).max(axis=(1, 2)) > 1e-3 * largest,
        lambda _: "the matrix is not symmetric",
        "Check --columns, or mend the row",
    )
    level = np.trace(matrices, axis1=1, axis2=2) / size
    remedy = "No ridge can mend that, so remove the row"
    refuse_first(where, level <= 0, lambda _: "the matrix's trace is not positive", remedy)
    matrices = (matrices + matrices.mT) / 2 + ridge * level[:, None, None] * np.eye(size)
    variances = np.diagonal(matrices, axis1=1, axis2=2)
    deviations = np.sqrt(np.where(variances > 0, variances, level[:, None]))
    spectra = np.linalg.eigvalsh(matrices / deviations[:, :, None] / deviations[:, None, :])
    bad = spectra[:, 0] <= spectra[:, -1] / _SINGULAR
    if bad.any():
        deficit = np.max(-np.linalg.eigvalsh(matrices[bad])[:, 0] / level[bad]) + ridge
        enough = 10.0 ** math.ceil(math.log10(max(2 * deficit, 1e-6)))
        refuse_first(
            where,
            bad,
            lambda row: f"the matrix is {'singular' if spectra[row, 0] > -1e-5 else 'indefinite'}",
            f"Remove it, or give --ridge {enough:g} to add that share of trace / {size} to every "
            "matrix's diagonal",
        )
    return matrices
