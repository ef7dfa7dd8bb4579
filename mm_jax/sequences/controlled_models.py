"""Models of observations given actions. Each has one set of operators for each action."""

from typing import NamedTuple, TypeAlias

from jaxtyping import Array, Float, Inexact


class POMDP(NamedTuple):
    """A partially observable Markov decision process, without rewards (thesis, Definition 22).

    P(y_1..y_t | a_1..a_t) = 1^T T[a_t, y_t] ... T[a_1, y_1] x_0. Transitions A [action, next,
    state] and emissions C [action, symbol, next] give T[a, y] = diag(C[a, y]) A[a].

    Attributes:
        operators: [action, symbol, n, n]; for each action, those of an `HMM`.
        initial_state: a probability vector [n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import predict
        >>> from mm_jax.sequences.processes import tiger
        >>> predict(tiger(), jnp.array([0]), actions=jnp.array([0, 0])).tolist()
        [0.745, 0.255]
    """

    operators: Float[Array, "action symbol n n"]
    initial_state: Float[Array, " n"]


class ControlledOOM(NamedTuple):
    """An input-output OOM: a `POMDP` whose entries may be negative (Definition 23 of the thesis).

    Attributes:
        operators: [action, symbol, n, n]; for each action, those of an `OOM`.
        initial_state: a vector [n] that adds up to 1.

    Example:
        >>> from mm_jax.sequences import ControlledOOM
        >>> from mm_jax.sequences.processes import tiger
        >>> ControlledOOM(*tiger()).operators.shape
        (3, 2, 2, 2)
    """

    operators: Float[Array, "action symbol n n"]
    initial_state: Float[Array, " n"]


class ControlledGeneralOOM(NamedTuple):
    """An input-output OOM with any functional, or controlled PSR (Definition 24 of the thesis).

    Attributes:
        operators: [action, symbol, n, n]; for each action, those of a `GeneralOOM`.
        initial_state: [n].
        functional: [n], shared by all actions.

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import ControlledGeneralOOM, predict
        >>> from mm_jax.sequences.processes import tiger
        >>> predict(ControlledGeneralOOM(*tiger(), jnp.ones(2)), actions=jnp.array([0])).tolist()
        [0.500, 0.500]
    """

    operators: Inexact[Array, "action symbol n n"]
    initial_state: Inexact[Array, " n"]
    functional: Inexact[Array, " n"]


class ControlledHQMM(NamedTuple):
    """An input-output HQMM (Definition 25 of the thesis), which is a Stiefel point for each action.

    A `PositionalHQMM` is the case in which the action is the position: it has the same arrays.

    Attributes:
        kraus: [action, symbol, rank, n, n], with sum K^H K = I for each action.
        initial_state: a density matrix [n, n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import ControlledHQMM, predict
        >>> kraus = jnp.sqrt(jnp.array([[0.25, 0.75], [1.0, 0.0]])).reshape(2, 2, 1, 1, 1)
        >>> print(predict(ControlledHQMM(kraus, jnp.ones((1, 1))), actions=jnp.array([1])))
        [1. 0.]
    """

    kraus: Inexact[Array, "action symbol rank n n"]
    initial_state: Inexact[Array, "n n"]


class QOMDP(NamedTuple):
    """A quantum observable MDP: a `ControlledHQMM` of rank 1 (Definition 26 of the thesis).

    Attributes:
        operators: [action, symbol, n, n], with sum K^H K = I for each action.
        initial_state: a density matrix [n, n].

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import QOMDP, predict
        >>> from mm_jax.sequences.processes import monras
        >>> along_z_or_x = 2**0.5 * monras().kraus.reshape(2, 2, 2, 2)
        >>> model = QOMDP(along_z_or_x, monras().initial_state)
        >>> predict(model, actions=jnp.array([[0], [1]])).tolist()
        [[1.000, 0.000], [0.500, 0.500]]
    """

    operators: Inexact[Array, "action symbol n n"]
    initial_state: Inexact[Array, "n n"]


ControlledModel: TypeAlias = POMDP | ControlledOOM | ControlledGeneralOOM | ControlledHQMM | QOMDP
