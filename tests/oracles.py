"""The definitions, written plainly in NumPy."""

import itertools

import numpy as np

from mm_jax.sequences import HMM, HQMM, PositionalHQMM


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def some_hqmm(rng, states, symbols, rank, positions=None):
    leading = () if positions is None else (positions,)
    stack = np.linalg.qr(complex_normal(rng, *leading, symbols * rank * states, states))[0]
    root = complex_normal(rng, states, states)
    state = root @ root.conj().T
    kind = HQMM if positions is None else PositionalHQMM
    return kind(stack.reshape(*leading, symbols, rank, states, states), state / np.trace(state))


def some_hmm(rng, states, symbols):
    transitions = rng.dirichlet(np.ones(states), states).T
    emissions = rng.dirichlet(np.ones(symbols), states).T
    return HMM(emissions[:, :, None] * transitions, rng.dirichlet(np.ones(states)))


def unnormalized_state(model, sequence):
    operators, state = map(np.asarray, model)
    for position, symbol in enumerate(sequence):
        channel = operators[position] if isinstance(model, PositionalHQMM) else operators
        chosen = channel if symbol == -1 else channel[symbol : symbol + 1]
        if state.ndim == 1:
            state = chosen.sum(axis=0) @ state
        else:
            state = sum(k @ state @ k.conj().T for k in chosen.reshape(-1, *state.shape))
    return state


def probability(model, sequence):
    state = unnormalized_state(model, sequence)
    return state.sum() if state.ndim == 1 else np.trace(state).real


def all_sequences(symbols, length):
    return np.array(list(itertools.product(range(symbols), repeat=length)))
