"""Sequence models. Each is a pytree of arrays; `inference` has the functions that use them."""

from typing import NamedTuple, TypeAlias

from jaxtyping import Array, Float, Inexact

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

    A sequence may be shorter than the model, but not longer.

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


QuantumModel: TypeAlias = HQMM | PositionalHQMM
SequenceModel: TypeAlias = HQMM | PositionalHQMM | HMM | OOM


def symbol_count(model: SequenceModel) -> int:
    """The size of the model's alphabet."""
    return model.kraus.shape[-4] if isinstance(model, QuantumModel) else model.operators.shape[-3]


def position_count(model: SequenceModel) -> int | None:
    """The longest sequence that the model takes, if it has a limit."""
    return model.kraus.shape[-5] if isinstance(model, PositionalHQMM) else None
