"""Each kind of model as the real linear system that `recursion` runs."""

import math

import chex
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from mm_jax.geometry.linalg import identity_like, matmul
from mm_jax.sequences.channels.real_form import (
    effects,
    hermitian_to_real,
    real_liouville,
    real_to_hermitian,
)
from mm_jax.sequences.column_table import ColumnTable
from mm_jax.sequences.controlled_models import ControlledModel
from mm_jax.sequences.forms import checked, from_standard, kraus_form, linear_form, standard_form
from mm_jax.sequences.kraus_table import KrausTable
from mm_jax.sequences.matrix_table import FEW_MAPS, MatrixTable
from mm_jax.sequences.models import (
    HQMM,
    FlooredOOM,
    GeneralModel,
    LiouvilleHQMM,
    QuantumModel,
    RankOneModel,
    SequenceModel,
    StandardModel,
)
from mm_jax.sequences.recursion import System, Table

_METHODS = ("auto", "liouville", "kraus", "autodiff")

# An HQMM's probability is zero when its terms cancel to within this many roundings.
_ROUNDINGS = 8
# From this many rows on, small states are faster as columns.
MANY_ROWS = 48


def _prefers_matrices(shape: tuple[int, ...]) -> bool:
    """Whether Liouville matrices are faster than Kraus operators, as measured on a CPU."""
    channels, symbols, rank, size, _ = shape
    if channels == 1 and symbols <= FEW_MAPS:
        # Each step multiplies by every symbol's matrix, at several times the Kraus form's pace.
        return size <= 24 and symbols * size <= 24 * (rank + 1)
    return size <= 8 and channels * symbols * size**4 <= 2**22


def _matrix_table(matrices: Array, rows: int) -> Table:
    channels, symbols, size, _ = matrices.shape
    if channels == 1 and symbols <= FEW_MAPS and size <= 16 and rows >= MANY_ROWS:
        return ColumnTable(matrices[0])
    return MatrixTable(matrices)


def _quantum_system(model: QuantumModel, method: str, rows: int) -> System:
    kraus, initial = jnp.asarray(model.kraus), jnp.asarray(model.initial_state)
    chex.assert_rank(initial, 2)
    chex.assert_rank(kraus, 4 if isinstance(model, HQMM) else 5)
    chex.assert_shape([kraus, initial], (..., len(initial), len(initial)))
    dtype = jnp.finfo(jnp.result_type(float, kraus.real, initial.real)).dtype
    kraus = kraus.astype(jnp.promote_types(dtype, jnp.complex64)).reshape(-1, *kraus.shape[-4:])

    matrices = method == "liouville" or (method != "kraus" and _prefers_matrices(kraus.shape))
    table: Table = _matrix_table(real_liouville(kraus), rows) if matrices else KrausTable.of(kraus)
    effect = effects(kraus)
    # Each term of tr(E rho) is at most sqrt(E_ii E_jj rho_ii rho_jj), so the diagonal terms give
    # the scale of its rounding error. A small probability with no cancellation is left alone.
    noise = _ROUNDINGS * jnp.finfo(dtype).eps * lax.stop_gradient(effect * identity_like(effect))
    return System(
        table,
        readouts=hermitian_to_real(jnp.stack([effect, noise], axis=2)),
        initial=hermitian_to_real(initial).astype(dtype),
        functional=jnp.eye(len(initial), dtype=dtype).ravel(),
    )


def _liouville_system(model: LiouvilleHQMM, rows: int) -> System:
    matrices, initial, trace = linear_form(model)
    effect = matmul(trace, matrices)
    noise = _ROUNDINGS * jnp.finfo(effect.dtype).eps * lax.stop_gradient(effect * trace[None])
    readouts = jnp.stack([effect, noise], axis=1)[None]
    return System(_matrix_table(matrices[None], rows), readouts, initial, trace)


def _classical_system(model: StandardModel | FlooredOOM, rows: int) -> System:
    operators, initial = checked(model)[:2]
    operators = operators if isinstance(model, ControlledModel) else operators[None]
    effect = operators.sum(axis=-2)
    return System(
        _matrix_table(operators, rows),
        readouts=jnp.stack([effect, jnp.zeros_like(effect)], axis=2),
        initial=initial,
        functional=jnp.ones_like(initial),
    )


def system_of(model: SequenceModel, method: str = "auto", rows: int = 1) -> System:
    """Check the model's shapes, and lay it out for the recursion.

    Unless the number of `rows` is given, states are sure to be held as [row, d].
    """
    if method not in _METHODS:
        raise ValueError(f"method is one of {_METHODS}, got {method!r}.")
    if isinstance(model, QuantumModel):
        return _quantum_system(model, method, rows)
    if isinstance(model, RankOneModel):
        return _quantum_system(kraus_form(model), method, rows)
    model = checked(model)
    if method == "kraus":
        raise ValueError(f"This {type(model).__name__} has no Kraus operators; use method='auto'.")
    if isinstance(model, LiouvilleHQMM):
        return _liouville_system(model, rows)
    if isinstance(model, GeneralModel):
        # The recursion's gradient takes the functional for a constant.
        return _classical_system(standard_form(linear_form(model)), rows)
    if isinstance(model, FlooredOOM):
        return _classical_system(model, 1)._replace(floor=jnp.asarray(model.floor))
    return _classical_system(model, rows)


def states_of(model: SequenceModel, vectors: Array) -> Array:
    """The system's vectors as states of the model: density matrices, or the vectors themselves."""
    size = jnp.shape(model.initial_state)[-1]
    if isinstance(model, GeneralModel):
        return from_standard(model, vectors)
    if isinstance(model, LiouvilleHQMM):
        states = real_to_hermitian(vectors, math.isqrt(size)).mT.reshape(vectors.shape)
    elif isinstance(model, QuantumModel | RankOneModel):
        states = real_to_hermitian(vectors, size)
    else:
        return vectors
    is_complex = any(map(jnp.iscomplexobj, model))
    return states if is_complex else states.real
