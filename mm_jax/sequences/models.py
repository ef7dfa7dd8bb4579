"""Sequence models. Each is a pytree of arrays."""

from typing import NamedTuple, TypeAlias

from jaxtyping import Array, ArrayLike, Float, Inexact

from mm_jax.sequences.controlled_models import (
    POMDP,
    QOMDP,
    ControlledGeneralOOM,
    ControlledHQMM,
    ControlledModel,
    ControlledOOM,
)

MISSING = -1
"""The symbol that stands for an unobserved one, which is summed out."""


class HQMM(NamedTuple):
    """A hidden quantum Markov model (Definition 11 of the thesis).

    The symbol y takes the state rho to sum_w K[y, w] rho K[y, w]^H, whose trace is the probability
    of y. The operators must satisfy sum K^H K = I, so stacked they are a point of
    `Stiefel(symbols * rank * n, n)`.

    Attributes:
        kraus: [symbol, rank, n, n], complex or real.
        initial_state: a density matrix [n, n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import HQMM, predict
        >>> measure = jnp.array([[[[1.0, 0], [0, 0]]], [[[0, 0], [0, 1]]]])
        >>> print(predict(HQMM(measure, jnp.array([[0.25, 0], [0, 0.75]]))))
        [0.25 0.75]
    """

    kraus: Inexact[Array, "symbol rank n n"]
    initial_state: Inexact[Array, "n n"]


class PositionalHQMM(NamedTuple):
    """An HQMM with a channel of its own at each position, for aligned sequences.

    It is a `ControlledHQMM` whose action is the position. A sequence may be shorter than the model,
    but not longer.

    Attributes:
        kraus: [position, symbol, rank, n, n], with sum K^H K = I at each position.
        initial_state: a density matrix [n, n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import PositionalHQMM, predict
        >>> kraus = jnp.sqrt(jnp.array([[0.25, 0.75], [1.0, 0.0]])).reshape(2, 2, 1, 1, 1)
        >>> print(predict(PositionalHQMM(kraus, jnp.ones((1, 1))), jnp.array([1])))
        [1. 0.]
    """

    kraus: Inexact[Array, "position symbol rank n n"]
    initial_state: Inexact[Array, "n n"]


class HMM(NamedTuple):
    """A hidden Markov model as observable operators: P(y_1..y_t) = 1^T T[y_t] ... T[y_1] x_0.

    T[y][i, j] is the probability of moving from state j to state i and emitting y. So matrices are
    column-stochastic and the chain moves before it emits; hmmlearn and dynamax differ on both.
    Transitions A [next, state] and emissions C [symbol, state] give T[y] = diag(C[y]) A
    (Definition 10 of the thesis).

    Attributes:
        operators: [symbol, n, n], non-negative, their sum column-stochastic.
        initial_state: a probability vector [n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import HMM, predict
        >>> transitions, emissions = jnp.array([[0.75, 0.5], [0.25, 0.5]]), jnp.eye(2)
        >>> predict(HMM(emissions[:, :, None] * transitions[None], jnp.array([1.0, 0]))).tolist()
        [0.750, 0.250]
    """

    operators: Float[Array, "symbol n n"]
    initial_state: Float[Array, " n"]


class OOM(NamedTuple):
    """An observable operator model: an `HMM` whose entries may be negative (thesis, section 5.2).

    Nothing guarantees that its probabilities are non-negative. A sequence counts as impossible from
    the first symbol whose probability is not positive.

    Attributes:
        operators: [symbol, n, n]; each column of their sum adds up to 1.
        initial_state: a vector [n] that adds up to 1.

    Example:
        >>> from mm_jax.sequences import OOM, predict
        >>> from mm_jax.sequences.processes import jaeger_clock
        >>> print(predict(OOM(*jaeger_clock())).round(2))
        [0.55 0.45]
    """

    operators: Float[Array, "symbol n n"]
    initial_state: Float[Array, " n"]


class GeneralOOM(NamedTuple):
    """An OOM in any coordinates: P(y_1..y_t) = sigma^H tau[y_t] ... tau[y_1] x_0.

    This is Definition 17 of the thesis, and also a predictive state representation or a stochastic
    weighted automaton. Its arrays may be complex.

    Attributes:
        operators: tau [symbol, n, n], with sigma^H sum_y tau[y] = sigma^H.
        initial_state: x_0 [n], with sigma^H x_0 = 1.
        functional: sigma [n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import GeneralOOM, predict
        >>> operators = jnp.array([[[0.25]], [[0.75]]])
        >>> predict(GeneralOOM(operators, jnp.array([-0.5]), jnp.array([-2.0]))).tolist()
        [0.250, 0.750]
    """

    operators: Inexact[Array, "symbol n n"]
    initial_state: Inexact[Array, " n"]
    functional: Inexact[Array, " n"]


class FlooredOOM(NamedTuple):
    """An `OOM` made safe against negative probabilities, as a learned one needs to be.

    Each prediction below the floor is raised to it, and all are divided by their sum. If such a
    symbol then occurs, the past is forgotten: the state becomes the one that this symbol leads to
    from the initial state. That is a true distribution over sequences, but no longer a linear one,
    so a missing symbol is summed out only in the underlying OOM.

    Attributes:
        operators: as for an `OOM`.
        initial_state: as for an `OOM`.
        floor: a scalar, well below 1 / symbols.

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import FlooredOOM, predict
        >>> predict(FlooredOOM(jnp.array([[[-0.2]], [[1.2]]]), jnp.ones(1), 0.05)).tolist()
        [0.040, 0.960]
    """

    operators: Float[Array, "symbol n n"]
    initial_state: Float[Array, " n"]
    floor: Float[ArrayLike, ""]


class NOOM(NamedTuple):
    """A norm-observable operator model: P(y_1..y_t) = |phi[y_t] ... phi[y_1] v_0|^2.

    This is Definition 19 of the thesis, though the arrays may be complex. It is an `HQMM` of rank 1
    with a pure state, and its filtered states are given as the density matrices v v^H.

    Attributes:
        operators: phi [symbol, n, n], with sum phi^H phi = I.
        initial_state: a unit vector [n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import NOOM, predict
        >>> from mm_jax.sequences.processes import probability_clock
        >>> predict(NOOM(probability_clock().kraus[:, 0].real, jnp.array([1.0, 0]))).tolist()
        [0.360, 0.640]
    """

    operators: Inexact[Array, "symbol n n"]
    initial_state: Inexact[Array, " n"]


class LiouvilleHQMM(NamedTuple):
    """An HQMM on stacked columns: P(y_1..y_t) = vec(I)^T L[y_t] ... L[y_1] vec(rho_0).

    This is Definition 20 of the thesis. Unlike Kraus operators, L[y] is unique to its map.

    Attributes:
        operators: L [symbol, n^2, n^2], each completely positive, their sum trace-preserving.
        initial_state: vec(rho_0) [n^2].

    Example:
        >>> from mm_jax.sequences import predict
        >>> from mm_jax.sequences.conversions import to_liouville
        >>> from mm_jax.sequences.processes import probability_clock
        >>> predict(to_liouville(probability_clock())).tolist()
        [0.360, 0.640]
    """

    operators: Inexact[Array, "symbol d d"]
    initial_state: Inexact[Array, " d"]


# Those whose field `kraus` has an axis of ranks, and those with one Kraus operator for each symbol.
QuantumModel: TypeAlias = HQMM | PositionalHQMM | ControlledHQMM
RankOneModel: TypeAlias = NOOM | QOMDP
StandardModel: TypeAlias = HMM | OOM | POMDP | ControlledOOM
GeneralModel: TypeAlias = GeneralOOM | ControlledGeneralOOM
SequenceModel: TypeAlias = (
    QuantumModel | RankOneModel | LiouvilleHQMM | StandardModel | GeneralModel | FlooredOOM
)


def symbol_count(model: SequenceModel) -> int:
    """The size of the model's alphabet."""
    return model.kraus.shape[-4] if isinstance(model, QuantumModel) else model.operators.shape[-3]


def position_count(model: SequenceModel) -> int | None:
    """The longest sequence that the model takes, if it has a limit."""
    return model.kraus.shape[-5] if isinstance(model, PositionalHQMM) else None


def channel_count(model: SequenceModel) -> int | None:
    """The number of the model's actions or positions, if it has either."""
    if not isinstance(model, ControlledModel | PositionalHQMM):
        return None
    return model.kraus.shape[-5] if isinstance(model, QuantumModel) else model.operators.shape[-4]
