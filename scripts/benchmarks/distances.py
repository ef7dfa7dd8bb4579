"""1000 x 1000 distances on SO(3) and SPD(3), against geomstats and pyRiemann."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from geomstats.geometry.spd_matrices import SPDMatrices
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from pyriemann.geometry.distance import pairwise_distance

from mm_jax.geometry import SO3, SPD, matrix_to_rotation_vector, pairwise
from timing import compiled, in_turn, print_machine


def by_rows(metric: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array([metric.dist(row, y) for row in x])


def all_at_once(metric: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    pairs = np.repeat(x, len(y), axis=0), np.concatenate([y] * len(x))
    return metric.dist(*pairs).reshape(len(x), len(y))


def compare(manifold: Any, x: np.ndarray, y: np.ndarray, rivals: dict[str, Callable]) -> None:
    distances = partial(pairwise, manifold.distance)
    single, compiling = compiled(distances, *jax.device_put((x.astype("f4"), y.astype("f4"))))
    with jax.enable_x64(True):
        double, _ = compiled(distances, *jax.device_put((x, y)))
        for rival in rivals.values():
            assert np.quantile(np.abs(rival() - np.asarray(double())), 0.99) < 1e-6
        np.testing.assert_allclose(single(), double(), rtol=1e-4)
        fast, exact, *slow = in_turn(single, double, *rivals.values(), rounds=3)
    print(
        f"{manifold}: float32 {1e3 * fast:.2f} ms, float64 {1e3 * exact:.2f} ms, "
        f"compile {compiling:.1f} s"
    )
    for name, seconds in zip(rivals, slow, strict=True):
        print(
            f"  {name:32} {seconds:6.2f} s   ratios {seconds / fast:.0f} and {seconds / exact:.0f}"
        )


def main() -> None:
    with jax.enable_x64(True):
        rotations, covariances = (
            np.array(manifold.random(jax.random.key(0), (2, 1000))) for manifold in (SO3(), SPD(3))
        )
        vectors = np.array(matrix_to_rotation_vector(rotations))
    # geomstats is hundreds of times faster on rotation vectors than on matrices, so it gets those.
    vector = SpecialOrthogonal(3, point_type="vector").metric
    rivals: dict[str, Callable] = {
        "geomstats, vectors by rows": partial(by_rows, vector, *vectors),
        "geomstats, vectors at once": partial(all_at_once, vector, *vectors),
    }
    compare(SO3(), *rotations, rivals)
    rivals = {
        "geomstats, by rows": partial(by_rows, SPDMatrices(3).metric, *covariances),
        "pyRiemann": partial(pairwise_distance, *covariances, metric="riemann"),
    }
    compare(SPD(3), *covariances, rivals)


if __name__ == "__main__":
    print_machine()
    main()
