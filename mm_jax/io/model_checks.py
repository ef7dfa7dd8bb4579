"""Whether a model's arrays define probabilities, checked on the host."""

import math
from typing import Any

import numpy as np

from mm_jax.sequences import (
    HMM,
    POMDP,
    FlooredOOM,
    LiouvilleHQMM,
)
from mm_jax.sequences.forms import RANKS
from mm_jax.sequences.models import (
    GeneralModel,
    QuantumModel,
    RankOneModel,
    SequenceModel,
    StandardModel,
    channel_count,
)

_TOLERANCE = 1e-3


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _close(array: np.ndarray, target: Any) -> bool:
    return bool(np.allclose(array, target, rtol=0, atol=_TOLERANCE))


def _check_density(state: np.ndarray) -> None:
    hermitian = _close(state, state.conj().T) and _close(np.trace(state), 1)
    positive = hermitian and np.linalg.eigvalsh(state).min() > -_TOLERANCE
    require(positive, "the initial state is not a density matrix")


def _check_liouville(operators: np.ndarray, initial: np.ndarray) -> None:
    size = math.isqrt(len(initial))
    require(size**2 == len(initial), "the arrays' shapes disagree")
    choi = operators.reshape(-1, size, size, size, size).swapaxes(1, 4).reshape(operators.shape)
    positive = _close(choi, choi.conj().mT) and np.linalg.eigvalsh(choi).min() > -_TOLERANCE
    require(positive, "a map is not completely positive")
    trace = np.eye(size).ravel()
    require(_close(trace @ operators.sum(axis=0), trace), "the maps do not preserve the trace")
    _check_density(initial.reshape(size, size))


def check_model(model: SequenceModel) -> None:
    operators, initial, *others = arrays = [np.asarray(array) for array in model]
    ranks = tuple(array.ndim for array in arrays)
    require(ranks == RANKS[type(model)], "an array has the wrong rank")
    size = len(initial)
    sizes = {*operators.shape[-2:], *(each for array in arrays[1:] for each in array.shape)}
    require(operators.size and sizes == {size}, "the arrays' shapes disagree")
    kinds = "f" if isinstance(model, StandardModel | FlooredOOM) else "fc"
    for array in arrays:
        require(array.dtype.kind in kinds and np.isfinite(array).all(), "an entry is not a number")
    if isinstance(model, LiouvilleHQMM):
        _check_liouville(operators, initial)
    elif isinstance(model, QuantumModel | RankOneModel):
        stack = operators.reshape(channel_count(model) or 1, -1, size)
        require(_close(stack.conj().mT @ stack, np.eye(size)), "sum K^H K is not the identity")
        _check_density(np.outer(initial, initial.conj()) if initial.ndim == 1 else initial)
    else:
        functional = others[0].conj() if isinstance(model, GeneralModel) else np.ones(size)
        drift = functional @ operators.sum(axis=-3) - functional
        total = _close(functional @ initial, 1) and _close(drift / np.abs(functional).max(), 0)
        require(total, "the probabilities do not add up to 1")
        if isinstance(model, HMM | POMDP):
            require(min(operators.min(), initial.min()) >= 0, "a probability is negative")
        if isinstance(model, FlooredOOM):
            require(0 <= others[0] <= 1, "the floor is not from 0 to 1")
