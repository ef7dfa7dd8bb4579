"""Entropic optimal transport, by ott-jax's Sinkhorn solver."""

import warnings
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from mm_jax.geometry.linalg import matmul
from mm_jax.geometry.manifold import Manifold, require_operations
from mm_jax.geometry.smooth import reciprocal
from mm_jax.geometry.stacks import as_stack, as_weights, pairwise
from mm_jax.measures.kernels import raised

# Epsilon comes down to its value by these factors, each solve starting from the one before.
_COOLING = (64.0, 16.0, 4.0, 1.0)


class Transport(NamedTuple):
    """A coupling of two weighted sets. The exact distance lies in [lower_bound, distance].

    Example:
        >>> from mm_jax.measures import sinkhorn
        >>> found = sinkhorn([[0, 1], [1, 0]], epsilon=1.0)
        >>> float(found.lower_bound), float(found.distance), bool(found.converged)
        (0.0000, 0.2689, True)
    """

    distance: Array
    plan: Array  # [n, m]; its rows and columns sum to the weights, converged or not
    converged: Array
    steps: Array
    residual: Array  # the mass that the solver left out of place
    lower_bound: Array


def sinkhorn_potentials(
    costs: Array, a: Array, b: Array, epsilon: Any, start: Any, tolerance: Any, max_steps: int
) -> tuple[Any, Any]:
    """The potentials (f, g) of the plan exp((f_i + g_j - C_ij) / epsilon), and the steps taken."""
    with warnings.catch_warnings():
        # ott imports jaxopt, which warns that it is no longer maintained.
        warnings.simplefilter("ignore", DeprecationWarning)
        from ott.geometry.geometry import Geometry
        from ott.problems.linear.linear_problem import LinearProblem
        from ott.solvers.linear.sinkhorn import Sinkhorn

    solver = Sinkhorn(threshold=tolerance, max_iterations=max_steps)
    with jax.numpy_rank_promotion("allow"):
        found = solver(LinearProblem(Geometry(costs, epsilon=epsilon), a, b), init=start)
    return found.potentials, found.n_iters


def _solve(
    costs: Array, a: Array, b: Array, epsilon: Array, tolerance: Any, max_steps: int
) -> tuple[Array, Array, Array]:
    def cool(start: Any, factor: Any) -> tuple[Any, Any]:
        return sinkhorn_potentials(
            costs, a, b, factor * epsilon, start, factor * tolerance, max_steps
        )

    f, g = (jnp.where(weights > 0, 0, -jnp.inf).astype(costs.dtype) for weights in (a, b))
    (f, g), steps = lax.scan(cool, (f, g), jnp.asarray(_COOLING, costs.dtype))
    return f, g, jnp.sum(steps)


def with_exact_marginals(plan: Array, a: Array, b: Array) -> Array:
    """Scale down what is too heavy, and share out the rest (Altschuler et al., 2017)."""
    plan *= jnp.minimum(a * reciprocal(plan.sum(axis=1)), 1)[:, None]
    plan *= jnp.minimum(b * reciprocal(plan.sum(axis=0)), 1)[None, :]
    rows, columns = jnp.maximum(a - plan.sum(axis=1), 0), jnp.maximum(b - plan.sum(axis=0), 0)
    return plan + jnp.outer(rows, columns * reciprocal(columns.sum()))


def sinkhorn(
    costs: Any,
    *,
    x_weights: Any = None,
    y_weights: Any = None,
    epsilon: ArrayLike | None = None,
    tolerance: ArrayLike = 1e-3,
    max_steps: int = 10_000,
) -> Transport:
    """The plan P that minimises <P, C> - epsilon * entropy(P), with `distance` = <P, C>.

    It works with logarithms, so no cost underflows. The gradient of `distance` holds the plan
    fixed, and for the weights it is the dual potentials: both are exact as epsilon goes to zero.

    Args:
        costs: [n, m], finite.
        x_weights: [n], not negative. They are divided by their sum. The default is 1 / n.
        y_weights: [m], likewise.
        epsilon: in the costs' units. The default is 1/200 of the mean cost, once each row's and
            column's least is taken off. It may be traced.
        tolerance: the mass that may be out of place at convergence.
        max_steps: static; for each of four solves, over which epsilon comes down to its value.

    References:
        Cuturi, Sinkhorn distances: lightspeed computation of optimal transport, 2013.

    Example:
        >>> from mm_jax.measures import sinkhorn
        >>> sinkhorn([[100, 101], [101, 100]], epsilon=0.1).plan[0].tolist()
        [0.499977, 0.000023]
    """
    costs = as_stack(costs)
    chex.assert_rank(costs, 2)
    weights = as_weights(x_weights, costs), as_weights(y_weights, costs.T)
    fixed, (a, b) = lax.stop_gradient((costs, weights))

    def least(values: Array, axis: int) -> Array:
        present = jnp.expand_dims((a, b)[axis] > 0, 1 - axis)
        return jnp.min(values, axis=axis, where=present, initial=jnp.inf)

    # Neither a shift of a row or column nor the unit of cost changes the plan.
    shift = least(fixed, 1)
    reduced = fixed - shift[:, None]
    reduced = jnp.maximum(reduced - least(reduced, 0)[None, :], 0)
    unit = matmul(a, matmul(reduced, b))
    unit = jnp.where(unit > 0, unit, 1)
    heat = 1 / 200 if epsilon is None else lax.stop_gradient(epsilon) / unit
    heat = jnp.where(heat > 0, heat, jnp.nan).astype(costs.dtype)
    f, g, steps = _solve(reduced / unit, a, b, heat, tolerance, max_steps)

    plan = jnp.exp((f[:, None] + g[None, :] - reduced / unit) / heat)
    residual = jnp.abs(plan.sum(axis=0) - b).sum()
    plan = with_exact_marginals(plan, a, b)
    # Potentials whose sum nowhere exceeds the cost bound the exact distance from below.
    f = shift + unit * jnp.where(a > 0, f - heat * jnp.log(a), 0)
    g = least(fixed - f[:, None], 0)
    f = least(fixed - g[None, :], 1)
    distance = jnp.sum(plan * costs) + matmul(f, weights[0] - a) + matmul(g, weights[1] - b)
    bound = lax.stop_gradient(jnp.minimum(matmul(f, a) + matmul(g, b), distance))
    return Transport(distance, plan, residual <= tolerance, steps, residual, bound)


def wasserstein(
    manifold: Manifold,
    x: Any,
    y: Any,
    *,
    x_weights: Any = None,
    y_weights: Any = None,
    power: int | float = 1,
    epsilon: ArrayLike | None = None,
    tolerance: ArrayLike = 1e-3,
    max_steps: int = 10_000,
) -> Transport:
    """The Wasserstein distance <plan, d(x, y) ** power> ** (1 / power), for geodesic distances.

    The plan is entropic, so `distance` is a little above the exact one, and `lower_bound` is below
    it. Lower `epsilon` to close the gap. It holds n x m matrices in memory.

    Args:
        manifold: one with `distance`.
        x: points stacked on axis 0.
        y: more points.
        power: static. The other arguments are those of `sinkhorn`.

    Example:
        >>> from mm_jax.geometry import Euclidean
        >>> from mm_jax.measures import wasserstein
        >>> float(wasserstein(Euclidean(1), [[0], [1], [2]], [[0]]).distance)
        1.0000
    """
    require_operations(manifold, "distance")
    metric: Any = manifold
    found = sinkhorn(
        raised(pairwise(metric.distance, x, y), power),
        x_weights=x_weights,
        y_weights=y_weights,
        epsilon=epsilon,
        tolerance=tolerance,
        max_steps=max_steps,
    )
    return found._replace(
        distance=raised(found.distance, 1 / power),
        lower_bound=raised(jnp.maximum(found.lower_bound, 0), 1 / power),
    )
