"""Kernels that decay exponentially with a distance."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from mm_jax.geometry.manifold import Manifold, Point, require_operations

# Any symmetric function of two single points will do.
Kernel: TypeAlias = Callable[[Any, Any], Any]


def raised(distances: Array, power: int | float) -> Array:
    """A static power of distances, with a finite derivative at zero."""
    if not power > 0:
        raise ValueError(f"power must be positive, got {power}.")
    if power in (1, 2):
        return distances ** int(power)
    return jnp.where(distances == 0, 0, jnp.where(distances == 0, 1, distances) ** power)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExponentialKernel:
    """exp(-rate * distance ** power). The rate is the only leaf."""

    rate: Any
    manifold: Manifold = field(metadata={"static": True})
    distance: str = field(metadata={"static": True})
    power: int | float = field(metadata={"static": True})
    constant_diagonal: ClassVar[bool] = True

    def __call__(self, x: Point, y: Point) -> Array:
        distances = getattr(self.manifold, self.distance)(x, y)
        rate = jnp.asarray(self.rate, distances.dtype)
        return jnp.exp(-jnp.where(rate >= 0, rate, jnp.nan) * raised(distances, self.power))


def geodesic_kernel(
    manifold: Manifold, rate: ArrayLike, *, power: int | float = 1
) -> ExponentialKernel:
    """k(x, y) = exp(-rate * d(x, y) ** power), for the geodesic distance (thesis, equation 8.3).

    It is positive definite at every rate on flat spaces, log-Euclidean SPD matrices included, for
    powers up to 2, and on spheres and the simplex for powers up to 1. On rotations it is at no
    rate, but from a rate of about 1 the defect is negligible. See `smallest_definite_rate`.

    Args:
        manifold: one with `distance`.
        rate: an inverse length to that power. It may be traced, and is the kernel's only leaf.
        power: static; 1 is the Laplace kernel and 2 the Gaussian.

    Example:
        >>> from mm_jax.geometry import Sphere
        >>> from mm_jax.measures import geodesic_kernel
        >>> geodesic_kernel(Sphere(2), 2.0)([1, 0], [[1, 0], [0, 1]]).tolist()  # 1, exp(-pi)
        [1.0, 0.04321]
    """
    require_operations(manifold, "distance")
    distance = "_distance_for_sums" if hasattr(manifold, "_distance_for_sums") else "distance"
    return ExponentialKernel(rate, manifold, distance, power)


def chordal_kernel(
    manifold: Manifold, rate: ArrayLike, *, power: int | float = 1
) -> ExponentialKernel:
    """k(x, y) = exp(-rate * |x - y| ** power), for the manifold's `chordal_distance`.

    It is positive definite at every rate for powers up to 2, and needs no geodesics, so it serves
    the Stiefel manifold too. Quaternions are compared by their rotation matrices. The arguments are
    those of `geodesic_kernel`.

    Example:
        >>> from mm_jax.geometry import Sphere
        >>> from mm_jax.measures import chordal_kernel
        >>> float(chordal_kernel(Sphere(2), 1.0)([1, 0], [-1, 0]))  # exp(-2)
        0.13534
    """
    require_operations(manifold, "chordal_distance")
    return ExponentialKernel(rate, manifold, "chordal_distance", power)
