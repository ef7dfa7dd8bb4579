"""A model's state given the past, and what it expects next."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Inexact, Int, PRNGKeyArray

from mm_jax.geometry.linalg import einsum
from mm_jax.sequences.batches import Batch
from mm_jax.sequences.likelihood import checked_batch, require_positions, table_indices
from mm_jax.sequences.models import PositionalHQMM, SequenceModel, symbol_count
from mm_jax.sequences.recursion import System, advancer, denoise
from mm_jax.sequences.systems import states_of, system_of


def _filter(model: SequenceModel, system: System, batch: Batch) -> tuple[Array, Array]:
    """The last state of each row, and all of them: zeros once a row is impossible or invalid."""
    advance = advancer(system)
    indices, invalid = table_indices(model, batch)

    def step(states: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        indices, present, invalid = inputs
        following = jnp.where(present[:, None], advance(indices, states)[0], states)
        following = jnp.where(invalid[:, None], 0, following)
        return following, following

    initial = jnp.broadcast_to(system.initial, (len(indices), len(system.initial)))
    return lax.scan(step, initial, (indices.T, batch.positions.T >= 0, invalid.T))


def _undefined_if_zero(vectors: Array) -> Array:
    return jnp.where((vectors == 0).all(axis=-1, keepdims=True), jnp.nan, vectors)


def filter_states(
    model: SequenceModel, symbols: ArrayLike, *, lengths: ArrayLike | None = None
) -> Inexact[Array, "..."]:
    """The state after each symbol, given those so far (thesis, equations 3.1 and 3.8).

    Args:
        model: any sequence model.
        symbols: integers [..., time]; `MISSING` is summed out.
        lengths: [...]; past its length a row repeats its last state.

    Returns:
        Density matrices [..., time, n, n] for an HQMM, or vectors [..., time, n]. They are NaN
        from an impossible or out-of-range symbol on.

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import filter_states
        >>> from mm_jax.sequences.processes import stern_gerlach
        >>> print(filter_states(stern_gerlach(), jnp.array([0, 2]))[-1].real.round(3))
        [[0.5 0.5]
         [0.5 0.5]]
    """
    symbols = jnp.asarray(symbols)
    _, states = _filter(model, system_of(model), checked_batch(model, symbols, lengths))
    states = states.swapaxes(0, 1).reshape(*symbols.shape, states.shape[-1])
    return states_of(model, _undefined_if_zero(states))


def _predictor(model: SequenceModel, system: System) -> Callable[[Array, Array], Array]:
    """The function (positions, states) -> probabilities: all zero where there is no next symbol."""

    def distributions(positions: Array, states: Array) -> Array:
        if not isinstance(model, PositionalHQMM):
            return denoise(einsum("skd,bd->bsk", system.readouts[0], states))
        readouts = system.readouts.at[positions].get(mode="fill", fill_value=0)
        return denoise(einsum("bskd,bd->bsk", readouts, states))

    return distributions


def _after(
    model: SequenceModel, system: System, prefix: Array, lengths: ArrayLike | None, more: int
) -> tuple[Array, Array]:
    """The position and the state after each prefix, which `more` symbols are to follow."""
    batch = checked_batch(model, prefix, lengths)
    require_positions(model, more + (prefix.shape[-1] if lengths is None else 0))
    positions = (batch.positions >= 0).sum(axis=1, dtype=jnp.int32)
    return positions, _filter(model, system, batch)[0]


def _as_prefix(prefix: ArrayLike | None) -> Array:
    return jnp.zeros(0, jnp.int32) if prefix is None else jnp.asarray(prefix)


def predict(
    model: SequenceModel, prefix: ArrayLike | None = None, *, lengths: ArrayLike | None = None
) -> Float[Array, "*batch symbol"]:
    """P(next symbol | prefix), which for an HQMM is tr(sum_w K[y, w] rho K[y, w]^H).

    Args:
        model: any sequence model.
        prefix: integers [..., time], or None for the first symbol. An impossible one gives NaN.
        lengths: [...]; later entries are ignored.

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import predict
        >>> from mm_jax.sequences.processes import stern_gerlach
        >>> print((6 * predict(stern_gerlach(), jnp.array([0]))).round(3))
        [2. 0. 1. 1. 1. 1.]
    """
    system, prefix = system_of(model), _as_prefix(prefix)
    weights = _predictor(model, system)(*_after(model, system, prefix, lengths, 1))
    total = weights.sum(axis=1, keepdims=True)
    distributions = _undefined_if_zero(weights / jnp.where(total == 0, 1, total))
    return distributions.reshape(*prefix.shape[:-1], symbol_count(model))


def sample(
    key: PRNGKeyArray,
    model: SequenceModel,
    length: int,
    *,
    shape: tuple[int, ...] = (),
    prefix: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
) -> Int[Array, "*batch length"]:
    """Draw sequences, one symbol at a time from `predict`.

    Args:
        key: a random key.
        model: any sequence model.
        length: static; how many symbols to draw, the prefix not counted.
        shape: static; how many sequences to draw for each prefix.
        prefix: integers [..., time] to continue from. An impossible one gives -1 throughout.
        lengths: of the prefixes.

    Returns:
        The new symbols, [*shape, ..., length].

    Example:
        >>> import jax, jax.numpy as jnp
        >>> from mm_jax.sequences import sample
        >>> from mm_jax.sequences.processes import stern_gerlach
        >>> key, model = jax.random.key(0), stern_gerlach()
        >>> draws = sample(key, model, 1, shape=(99,), prefix=jnp.array([0]))
        >>> print(jnp.unique(draws))  # never 1, the opposite outcome
        [0 2 3 4 5]
    """
    system, prefix = system_of(model), _as_prefix(prefix)
    advance, distributions = advancer(system), _predictor(model, system)

    def step(carry: tuple[Array, Array], key: PRNGKeyArray) -> tuple[tuple[Array, Array], Array]:
        positions, states = carry
        weights = distributions(positions, states)
        symbols = jax.random.categorical(key, jnp.log(weights)).astype(jnp.int32)
        indices, _ = table_indices(model, Batch(symbols[:, None], positions[:, None]))
        following, _ = advance(indices[:, 0], states)
        return (positions + 1, following), jnp.where(weights.sum(axis=1) > 0, symbols, -1)

    positions, states = _after(model, system, prefix, lengths, length)
    copies = math.prod(shape)
    start = jnp.tile(positions, copies), jnp.tile(states, (copies, 1))
    _, symbols = lax.scan(step, start, jax.random.split(key, length))
    return symbols.T.reshape(*shape, *prefix.shape[:-1], length)
