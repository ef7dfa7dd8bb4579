"""How much an aggregate score would change if every run were trained again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from mm_jax.evaluation.aggregates import as_counts

# Resamples are made about this many scores at a time, so that memory does not grow with them.
_CHUNK_SCORES = 2**20


class ConfidenceInterval(NamedTuple):
    """A statistic of the scores and the ends of its confidence interval, all shaped alike.

    Example:
        >>> import jax
        >>> from mm_jax.evaluation import stratified_bootstrap, task_means
        >>> print(stratified_bootstrap(jax.random.key(0), task_means, [[0, 4], [1, 4]]).high)
        [1. 4.]
    """

    estimate: Any
    low: Any
    high: Any


def _resample(key: PRNGKeyArray, scores: Array, counts: Array) -> Array:
    rows = jax.random.randint(key, scores.shape[:2], 0, counts[None], jnp.int32)
    return scores[rows, jnp.arange(scores.shape[1])[None]]


def stratified_bootstrap(
    key: PRNGKeyArray,
    statistic: Callable[..., Any],
    *scores: Any,
    counts: Any = None,
    resamples: int = 10_000,
    confidence: ArrayLike = 0.95,
) -> ConfidenceInterval:
    """A percentile interval, from drawing each task's runs again with replacement.

    The tasks stay fixed, so the interval is about these tasks and no others (Agarwal et al., 2021,
    section 4.1). Rows must be independent training runs, and not episodes of one trained agent.
    With few runs of each task the interval is too narrow, and with one it has no width.

    Args:
        key: a random key.
        statistic: static; `statistic(*scores)` gives any pytree of arrays. If `counts` is given,
            it is passed on by keyword.
        scores: one table [run, task, ...] or several, which are resampled independently. Further
            axes, such as time, stay with their run.
        counts: [task], or for several tables a tuple of those. Rows past them are never drawn.
        resamples: static.
        confidence: the share of resamples between the interval's ends; NaN unless from 0 to 1.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> from mm_jax.evaluation import mean_score, stratified_bootstrap
        >>> scores = jnp.array([[0.0, 4.0], [1.0, 4.0]])
        >>> print(*stratified_bootstrap(jax.random.key(0), mean_score, scores))
        2.25 2.0 2.5
    """
    if resamples < 1 or not scores:
        raise ValueError(f"Give scores, and at least 1 resample, not {resamples}.")
    tables = [jnp.asarray(table) for table in scores]
    options = {} if counts is None else {"counts": counts}
    each = counts if counts is not None and len(tables) > 1 else [counts] * len(tables)
    sizes = [as_counts(table, own) for table, own in zip(tables, each, strict=True)]

    def replicate(key: PRNGKeyArray) -> Any:
        keys = jax.random.split(key, len(tables))
        return statistic(*map(_resample, keys, tables, sizes), **options)

    chunks = min(-(-resamples * sum(table.size for table in tables) // _CHUNK_SCORES), resamples)
    keys = jax.random.split(key, (chunks, -(-resamples // chunks)))
    replicates = lax.map(jax.vmap(replicate), keys)
    levels = 0.5 + jnp.array([-0.5, 0.5]) * jnp.asarray(confidence)
    valid = (levels[0] >= 0) & (levels[0] <= levels[1])

    def ends(values: Array) -> Array:
        values = values.reshape(keys.size, *values.shape[2:])[:resamples]
        values = values.astype(jnp.result_type(values, float))
        return jnp.where(valid, jnp.quantile(values, levels.astype(values.dtype), axis=0), jnp.nan)

    both = jax.tree.map(ends, replicates)
    low, high = (jax.tree.map(lambda pair, end=end: pair[end], both) for end in (0, 1))
    return ConfidenceInterval(statistic(*tables, **options), low, high)
