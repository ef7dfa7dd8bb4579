"""The local search that herding and refinement share: Adam, with steps in the data's own scale."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from mm_jax.geometry import Manifold, pairwise, riemannian_adam
from mm_jax.geometry.manifold import Point, Tangent
from mm_jax.geometry.stacks import scale, take
from mm_jax.measures.rates import median_distance
from mm_jax.sampling.resampling import systematic_indices

_SAMPLE = 16


def data_length(key: PRNGKeyArray, manifold: Manifold, points: Point, weights: Array) -> Array:
    """The median distance among a few of the points."""
    # Zero and tiny weights must not set the scale, unless they are all there is.
    sizes = jnp.sqrt(jnp.where(jnp.all(weights == 0), 1, jnp.abs(weights)))
    some = take(points, systematic_indices(key, sizes, _SAMPLE))
    metric: Any = manifold
    distance = metric.distance if hasattr(metric, "distance") else metric.chordal_distance
    return median_distance(pairwise(distance, some))


def descend(
    manifold: Manifold,
    gradient: Callable[[Point, Array], Tangent],
    x: Point,
    step_size: ArrayLike,
    steps: int,
) -> Point:
    """Run Riemannian Adam on gradient(x, step), with a step that falls from `step_size` to zero.

    A Laplace kernel has a cusp at every data point, where a gradient never vanishes and a line
    search stalls. So the budget is fixed, and the falling step settles the point.
    """

    def schedule(step: Array) -> ArrayLike:
        return step_size * (1 - step.astype(jnp.result_type(step_size)) / steps) ** 2

    optimizer = riemannian_adam(manifold, schedule, b1=0.8, b2=0.9, eps=1e-15)

    def advance(step: Array, carry: tuple[Point, Any]) -> tuple[Point, Any]:
        # A gradient times a length has no units, so Adam's eps means the same for any data.
        force = scale(step_size, gradient(carry[0], step))

        def update(_: Any, carry: tuple[Point, Any]) -> tuple[Point, Any]:
            updates, state = optimizer.update(force, carry[1], carry[0])
            return optax.apply_updates(carry[0], updates), state

        if jax.default_backend() != "cpu":
            return update(step, carry)
        # On a CPU, XLA makes one kernel of a small loop, and twenty of the same lines outside it.
        return lax.fori_loop(0, jnp.minimum(step + 1, 1), update, carry)

    return lax.fori_loop(0, steps, advance, (x, optimizer.init(x)))[0]
