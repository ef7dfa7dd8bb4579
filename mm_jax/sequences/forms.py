"""The few forms that all kinds of model are brought to: Kraus operators, or real linear maps."""

import math
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from mm_jax.geometry.linalg import einsum, matmul
from mm_jax.sequences.channels.real_form import (
    complex_to_real,
    hermitian_to_real,
    liouville_to_real,
    real_liouville,
)
from mm_jax.sequences.controlled_models import (
    POMDP,
    QOMDP,
    ControlledGeneralOOM,
    ControlledHQMM,
    ControlledOOM,
)
from mm_jax.sequences.models import (
    HMM,
    HQMM,
    NOOM,
    OOM,
    FlooredOOM,
    GeneralModel,
    GeneralOOM,
    LiouvilleHQMM,
    PositionalHQMM,
    QuantumModel,
    RankOneModel,
    SequenceModel,
    StandardModel,
)

# The number of axes of each kind's arrays.
RANKS: dict[type, tuple[int, ...]] = {
    HQMM: (4, 2),
    PositionalHQMM: (5, 2),
    ControlledHQMM: (5, 2),
    NOOM: (3, 1),
    QOMDP: (4, 2),
    LiouvilleHQMM: (3, 1),
    HMM: (3, 1),
    POMDP: (4, 1),
    OOM: (3, 1),
    ControlledOOM: (4, 1),
    GeneralOOM: (3, 1, 1),
    ControlledGeneralOOM: (4, 1, 1),
    FlooredOOM: (3, 1, 0),
}


class Linear(NamedTuple):
    """P(y_1..y_t) = functional . operators[y_t] ... operators[y_1] initial, in real numbers."""

    operators: Array  # [symbol, d, d], or [action, symbol, d, d]
    initial: Array
    functional: Array


def inexact(*values: Any) -> list[Array]:
    """Arrays of one floating or complex dtype."""
    arrays = [jnp.asarray(value) for value in values]
    return [array.astype(jnp.result_type(float, *arrays)) for array in arrays]


def checked(model: Any) -> Any:
    """The model with arrays of one dtype, if their shapes fit its kind."""
    ranks = next((ranks for kind, ranks in RANKS.items() if isinstance(model, kind)), None)
    if ranks is None:
        raise TypeError(f"Expected a sequence model, such as an HQMM, got {type(model).__name__}.")
    arrays = inexact(*model)
    chex.assert_rank(arrays, list(ranks))
    size = len(arrays[1])
    chex.assert_shape(arrays[0], (..., size, size))
    chex.assert_shape(arrays[1:], [(size,) * rank for rank in ranks[1:]])
    if isinstance(model, LiouvilleHQMM) and math.isqrt(size) ** 2 != size:
        raise ValueError(f"A LiouvilleHQMM's state has n^2 entries, not {size}.")
    if isinstance(model, StandardModel | FlooredOOM) and jnp.iscomplexobj(arrays[0]):
        raise TypeError(f"This {type(model).__name__} is complex; only a general OOM may be.")
    return model._make(arrays)


def kraus_form(model: QuantumModel | RankOneModel) -> QuantumModel:
    """A model that has Kraus operators, as an HQMM of some kind."""
    model = checked(model)
    operators, state = model
    if isinstance(model, NOOM):
        return HQMM(operators[:, None], jnp.outer(state, state.conj()))
    return ControlledHQMM(operators[:, :, None], state) if isinstance(model, QOMDP) else model


def split_complex(vector: Array) -> Array:
    """The real parts, and then the imaginary ones."""
    return jnp.concatenate([vector.real, vector.imag], axis=-1)


def linear_form(model: SequenceModel) -> Linear:
    """Real maps with the model's probabilities. A positional model's positions become actions."""
    model = checked(model)
    if isinstance(model, FlooredOOM):
        raise TypeError("A FlooredOOM is not linear. OOM(*model[:2]) is the OOM beneath it.")
    if isinstance(model, StandardModel):
        return Linear(model.operators, model.initial_state, jnp.ones_like(model.initial_state))
    if isinstance(model, GeneralModel):
        if not jnp.iscomplexobj(model.operators):
            return Linear(*model)
        return Linear(complex_to_real(model.operators), *map(split_complex, model[1:]))
    if isinstance(model, LiouvilleHQMM):
        operators = liouville_to_real(model.operators)
        state = model.initial_state.reshape(math.isqrt(model.initial_state.size), -1).T
    else:
        kraus, state = kraus_form(model)
        operators = real_liouville(kraus)
    trace = jnp.eye(len(state), dtype=operators.dtype).ravel()
    return Linear(operators, hermitian_to_real(state), trace)


def stationary_form(model: SequenceModel) -> Linear:
    """`linear_form` with an action and its symbol as one letter: operators [letter, d, d]."""
    if isinstance(model, PositionalHQMM):
        raise TypeError(
            "A positional model ends, so it defines no process. ControlledHQMM(*model) does."
        )
    operators, initial, functional = linear_form(model)
    return Linear(operators.reshape(-1, *operators.shape[-2:]), initial, functional)


def standard_basis(functional: Array) -> tuple[Array, Array]:
    """S with 1^T S = functional^T, and its inverse.

    It is a multiple of a rotation, so it loses no accuracy. The thesis' matrix,
    I + 1 (functional - 1)^T / d, is singular if the functional's entries add up to zero.
    """
    size = len(functional)
    scale = jnp.where(functional.sum() < 0, -1, 1) * jnp.sqrt(jnp.mean(functional**2))
    source, target = functional / scale, jnp.ones_like(functional)
    middle = source + target
    turn = 2 * jnp.outer(target, source) / size - jnp.outer(middle, middle) / middle.sum()
    rotation = jnp.eye(size, dtype=functional.dtype) + turn
    return scale * rotation, rotation.T / scale


def between(left: Array, matrices: Array, right: Array) -> Array:
    """left @ matrices @ right, for a stack of matrices."""
    left, right = (lax.broadcast_to_rank(each, matrices.ndim) for each in (left, right))
    return matmul(matmul(left, matrices), right)


def standard_form(linear: Linear) -> OOM | ControlledOOM:
    """The similar model whose functional is all ones."""
    change, inverse = standard_basis(linear.functional)
    kind = OOM if linear.operators.ndim == 3 else ControlledOOM
    return kind(between(change, linear.operators, inverse), matmul(change, linear.initial))


def from_standard(model: GeneralModel, vectors: Array) -> Array:
    """States of a general model's standard form, in the model's own coordinates."""
    inverse = standard_basis(linear_form(model).functional)[1]
    states = einsum("ij,...j->...i", inverse, vectors)
    is_complex = any(map(jnp.iscomplexobj, model))
    return lax.complex(*jnp.split(states, 2, axis=-1)) if is_complex else states
