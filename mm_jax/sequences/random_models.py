"""Random models, to start learning from."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from mm_jax.geometry import Stiefel
from mm_jax.sequences.controlled_models import POMDP, ControlledHQMM
from mm_jax.sequences.models import HMM, HQMM, PositionalHQMM, QuantumModel, SequenceModel

# How far a positional model starts from one that forgets its state.
_POSITIONAL_NOISE = 0.2


def random_hqmm(
    key: PRNGKeyArray, *, states: int, symbols: int, rank: int = 1, dtype: Any = complex
) -> HQMM:
    """An HQMM whose stacked Kraus operators are uniform on the Stiefel manifold, starting at I / n.

    The sizes and the dtype are static.

    Example:
        >>> import jax
        >>> from mm_jax.sequences import random_hqmm
        >>> random_hqmm(jax.random.key(0), states=5, symbols=6, rank=3).kraus.shape
        (6, 3, 5, 5)
    """
    stack = Stiefel(symbols * rank * states, states, dtype=dtype).random(key)
    mixed = jnp.eye(states, dtype=stack.dtype) / states
    return HQMM(stack.reshape(symbols, rank, states, states), mixed)


def random_positional_hqmm(
    key: PRNGKeyArray,
    *,
    positions: int,
    states: int,
    symbols: int,
    rank: int = 1,
    dtype: Any = complex,
) -> PositionalHQMM:
    """A positional HQMM under which all symbols are about equally likely, whatever the state.

    Each Kraus operator is near a multiple of the identity. With a channel for each position there
    are few data for each parameter, and from this start a learner finds each position's symbol
    frequencies before it can overfit. The sizes and the dtype are static.

    Example:
        >>> import jax
        >>> from mm_jax.sequences import random_positional_hqmm
        >>> random_positional_hqmm(jax.random.key(0), positions=9, states=3, symbols=4).kraus.shape
        (9, 4, 1, 3, 3)
    """
    manifold = Stiefel(symbols * rank * states, states, dtype=dtype)
    noise = manifold.random(key, (positions,))
    identity = jnp.eye(states, dtype=noise.dtype)
    uniform = jnp.tile(identity, (1, symbols * rank, 1)) / (symbols * rank) ** 0.5
    stack = manifold.project(uniform + _POSITIONAL_NOISE * noise)
    return PositionalHQMM(stack.reshape(-1, symbols, rank, states, states), identity / states)


def random_hmm(key: PRNGKeyArray, *, states: int, symbols: int, dtype: Any = float) -> HMM:
    """An HMM whose transition and emission distributions are uniform on their simplices.

    It starts in each state with equal probability. The sizes and the dtype are static.

    Example:
        >>> import jax
        >>> from mm_jax.sequences import random_hmm
        >>> random_hmm(jax.random.key(0), states=3, symbols=4).operators.shape
        (4, 3, 3)
    """
    if min(states, symbols) < 1:
        raise ValueError(f"An HMM needs a state and a symbol, got {states} and {symbols}.")
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    draws = jax.random.exponential(key, (states + symbols, states), dtype) + jnp.finfo(dtype).eps
    transitions, emissions = (
        part / part.sum(axis=0, keepdims=True) for part in jnp.split(draws, [states])
    )
    return HMM(emissions[:, :, None] * transitions[None], jnp.full(states, 1 / states, dtype))


def _for_each_action(key: PRNGKeyArray, actions: int, draw: Any) -> tuple[Any, Any]:
    if actions < 1:
        raise ValueError(f"A controlled model needs an action, got {actions}.")
    operators, initial = jax.vmap(draw)(jax.random.split(key, actions))
    return operators, initial[0]


def random_controlled_hqmm(
    key: PRNGKeyArray,
    *,
    actions: int,
    states: int,
    symbols: int,
    rank: int = 1,
    dtype: Any = complex,
) -> ControlledHQMM:
    """An input-output HQMM with the operators of a `random_hqmm` for each action.

    Example:
        >>> import jax
        >>> from mm_jax.sequences import random_controlled_hqmm
        >>> random_controlled_hqmm(jax.random.key(0), actions=3, states=2, symbols=4).kraus.shape
        (3, 4, 1, 2, 2)
    """
    draw = partial(random_hqmm, states=states, symbols=symbols, rank=rank, dtype=dtype)
    return ControlledHQMM(*_for_each_action(key, actions, draw))


def random_pomdp(
    key: PRNGKeyArray, *, actions: int, states: int, symbols: int, dtype: Any = float
) -> POMDP:
    """A POMDP with the operators of a `random_hmm` for each action.

    Example:
        >>> import jax
        >>> from mm_jax.sequences import random_pomdp
        >>> random_pomdp(jax.random.key(0), actions=3, states=2, symbols=4).operators.shape
        (3, 4, 2, 2)
    """
    draw = partial(random_hmm, states=states, symbols=symbols, dtype=dtype)
    return POMDP(*_for_each_action(key, actions, draw))


def random_like(key: PRNGKeyArray, model: SequenceModel) -> SequenceModel:
    """A model of the same kind, size and initial state, with random operators."""
    if not isinstance(model, QuantumModel):
        if not isinstance(model, HMM | POMDP):
            return model  # No learner takes it, and the learner will say so.
        *actions, symbols, states, _ = model.operators.shape
        draw: Any = partial(random_pomdp, actions=actions[0]) if actions else random_hmm
        drawn = draw(key, states=states, symbols=symbols, dtype=model.operators.dtype)
        return model._replace(operators=drawn.operators)
    *positions, symbols, rank, states, _ = model.kraus.shape
    sizes: dict[str, Any] = {
        "states": states,
        "symbols": symbols,
        "rank": rank,
        "dtype": model.kraus.dtype,
    }
    if isinstance(model, ControlledHQMM):
        return model._replace(kraus=random_controlled_hqmm(key, actions=positions[0], **sizes)[0])
    if positions:
        return model._replace(kraus=random_positional_hqmm(key, positions=positions[0], **sizes)[0])
    return model._replace(kraus=random_hqmm(key, **sizes).kraus)
