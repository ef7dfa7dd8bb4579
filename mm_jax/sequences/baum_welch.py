"""Expectation-maximisation for HMMs and POMDPs."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from mm_jax.sequences.batches import AnyBatch
from mm_jax.sequences.controlled_models import POMDP
from mm_jax.sequences.learner import LearnerState, require_kind, safe_norm, unevaluated
from mm_jax.sequences.models import HMM
from mm_jax.sequences.objective import mean_log_likelihood_and_gradient, scored_count


def _column_sums(array: Array) -> Array:
    return array.sum(axis=max(array.ndim - 2, 0), keepdims=True)


def _normalized(counts: Array, fallback: Array) -> Array:
    """Columns that add up to 1. A state that is never visited keeps the fallback's column."""
    total = _column_sums(counts)
    return jnp.where(total > 0, counts / jnp.where(total > 0, total, 1), fallback)


def _factors(operators: Array) -> tuple[Array, Array]:
    """The unnormalised transitions [next, state] and emissions [symbol, next] of each action."""
    return operators.sum(axis=-3), operators.sum(axis=-1)


def _emissions(operators: Array) -> Array:
    outputs = _factors(operators)[1]
    return _normalized(outputs, jnp.full_like(outputs, 1 / outputs.shape[-2]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class BaumWelch:
    """Baum-Welch: re-estimate transitions, emissions and the initial state from expected counts.

    The expected count of a move is T * d ln P / dT, so the likelihood's own gradient is the E-step.
    The result has the form T[y] = diag(C[y]) A (Definition 10 of the thesis). A start of another
    form, such as `hmm_from_rows` gives, can lose likelihood in the first iteration. The method
    cannot maximise a conditional likelihood, so it learns from the burn-in too.

    Attributes:
        pseudocount: this many imagined observations of each symbol, shared among the states, so
            that no symbol becomes impossible. It may be traced.

    References:
        Rabiner, A tutorial on hidden Markov models, 1989.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> from mm_jax.sequences import BaumWelch, fit, predict, random_hmm
        >>> key, data = jax.random.key(0), jnp.array([[0, 0, 0, 1]])
        >>> model = fit(key, BaumWelch(), random_hmm(key, states=1, symbols=2), data).model
        >>> predict(model).tolist()
        [0.750, 0.250]
    """

    pseudocount: Any = 0.0

    def log_prior(self, model: Any) -> Array:
        """What `pseudocount` adds to the total log-likelihood."""
        emissions = _emissions(model.operators)
        share = jnp.asarray(self.pseudocount, emissions.dtype) / emissions.shape[-1]
        return xlogy(share, emissions).sum()

    def init(self, model: Any, data: AnyBatch, *, burn_in: ArrayLike = 0) -> LearnerState:
        """Start from an `HMM` or a `POMDP`."""
        require_kind(self, model, HMM | POMDP)
        return unevaluated(model)

    def step(
        self, key: PRNGKeyArray, state: LearnerState, data: AnyBatch, *, burn_in: ArrayLike = 0
    ) -> LearnerState:
        """One iteration. Its likelihood is that of the model before it. The key is not used."""
        model = state.model
        value, gradient = mean_log_likelihood_and_gradient(model, data)
        counts = jax.tree.map(lambda array, slope: array * jnp.maximum(slope, 0), model, gradient)
        moves, outputs = _factors(counts.operators)
        prior = self.pseudocount / (moves.shape[-1] * scored_count(model, data, 0))
        transitions, emissions = _factors(model.operators)[0], _emissions(model.operators)

        tallies = moves, outputs + prior.astype(outputs.dtype), counts.initial_state
        old = transitions, emissions, model.initial_state
        new = jax.tree.map(_normalized, tallies, old)
        # The gradient's norm under the Fisher metric of each distribution.
        slopes = [
            (after - before) * _column_sums(tally) * jax.lax.rsqrt(jnp.maximum(before, 1e-12))
            for tally, before, after in zip(tallies, old, new, strict=True)
        ]
        residual = 2 * safe_norm(jnp.concatenate([slope.ravel() for slope in slopes]))
        operators = new[1][..., None] * new[0][..., None, :, :]
        return LearnerState(type(model)(operators, new[2]), value, residual, None)
