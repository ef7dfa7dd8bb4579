"""One action from a Q-function for each objective."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from mm_jax.centroids.arguments import as_mask, as_scalar, as_table
from mm_jax.centroids.log_means import log_mean


def least(costs: Array, sizes: Array, available: Array) -> Array:
    """The available actions of least cost, to within the rounding of terms of these sizes."""
    slack = 2 * jnp.finfo(costs.dtype).eps * sizes
    # One NaN makes the bound NaN, so that nothing is chosen.
    bound = jnp.where(available, costs + slack, jnp.inf).min(axis=-1, keepdims=True)
    return available & (costs - slack <= bound)


def first(chosen: Array) -> Array:
    return jnp.where(chosen.any(axis=-1), chosen.argmax(axis=-1), -1).astype(jnp.int32)


def _disadvantages(q_values: Any, weights: Any, mask: Any) -> tuple[Array, Array, Array]:
    """Each objective's loss against its best available action; the weights; what is available."""
    q_values, weights = as_table("q_values", q_values, weights)
    ruled_out = jnp.isneginf(q_values)
    available = as_mask(mask, q_values.shape[1:]) & ~(ruled_out & (weights > 0)).any(axis=0)
    known = available[None] & ~ruled_out
    best = jnp.where(known, q_values, -jnp.inf).max(axis=-1, keepdims=True)
    return jnp.where(known, best - q_values, 0), weights, available


def _log_costs(disadvantages: Array, weights: Array, power: ArrayLike) -> Array:
    power = as_scalar(power, disadvantages.dtype)
    return log_mean(jnp.log1p(disadvantages), weights, jnp.where(power >= 0, power, jnp.nan))


def _fused(disadvantages: Array, weights: Array, available: Array) -> Array:
    costs = jnp.sum(weights * disadvantages, axis=0)
    return first(least(costs, costs, available))


def mean_disadvantage(
    q_values: Any, weights: Any, power: ArrayLike, *, mask: Any = None
) -> Float[Array, "*states action"]:
    """(sum_i w_i (1 + D_i(a))^power)^(1 / power) - 1, where D_i(a) = max Q_i - Q_i(a).

    `utility_centroid` minimises this, and has the same arguments. It is in the rewards' units and
    never overflows, so its negative can serve as logits. An unavailable action has infinity.

    Example:
        >>> from mm_jax.centroids import mean_disadvantage
        >>> mean_disadvantage([[6, 0, 3], [0, 6, 3]], None, 2).tolist()
        [4.0000, 4.0000, 3.0000]
    """
    disadvantages, weights, available = _disadvantages(q_values, weights, mask)
    return jnp.where(available, jnp.expm1(_log_costs(disadvantages, weights, power)), jnp.inf)


def utility_centroid(
    q_values: Any, weights: Any, power: ArrayLike, *, mask: Any = None
) -> Int[Array, "*states"]:
    """The action that minimises sum_i w_i (1 + max Q_i - Q_i(a))^power.

    Power 1 is `utility_fusion`. A higher one protects the objective that would lose most, and a
    lower one prefers pleasing some objectives fully to a compromise. Because of the added 1, the
    choice depends on the rewards' scale.

    Actions whose costs differ only by rounding are tied. Among them it takes those that
    `utility_fusion` likes best, and of those the first. With no action available, it gives -1.

    Args:
        q_values: [objective, action], or [objective, ..., action] for many states. Minus infinity,
            from an objective of positive weight, makes an action unavailable.
        weights: [objective], or [objective, ...] if they depend on the state, or None for equal
            ones. They are not negative, and are divided by their sum.
        power: not negative; may be traced. Zero is the limit, in which the logarithms are summed,
            and infinity minimises the largest disadvantage.
        mask: [action] or [..., action], true for the available actions. The values of the others
            are ignored, in each objective's maximum too.

    References:
        Equation 10.6 of the thesis.

    Example:
        >>> from mm_jax.centroids import utility_centroid
        >>> q_values = [[4, 0, 1.8], [0, 4, 1.8]]
        >>> [int(utility_centroid(q_values, [1, 1], power)) for power in (1, 2)]
        [0, 2]
    """
    disadvantages, weights, available = _disadvantages(q_values, weights, mask)
    sizes = jnp.log1p(jnp.where(weights > 0, disadvantages, 0).max(axis=0))
    # A large power rounds away all but the worst disadvantage, so a tie may hide a plain winner.
    tied = least(_log_costs(disadvantages, weights, power), sizes, available)
    return _fused(disadvantages, weights, tied)


def utility_fusion(q_values: Any, weights: Any, *, mask: Any = None) -> Int[Array, "*states"]:
    """The action that maximises sum_i w_i Q_i(a), or the first of those tied to within rounding.

    The arguments are those of `utility_centroid`.

    References:
        Equation 10.1 of the thesis; Russell and Zimdars, Q-decomposition for reinforcement learning
        agents, 2003.

    Example:
        >>> from mm_jax.centroids import utility_fusion
        >>> int(utility_fusion([[4, 0, 3], [0, 4, 3]], [1, 2], mask=[True, True, False]))
        1
    """
    return _fused(*_disadvantages(q_values, weights, mask))
