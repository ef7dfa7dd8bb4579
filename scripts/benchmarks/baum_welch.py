"""One Baum-Welch iteration, 6 states and 200 x 300 symbols, against hmmlearn's scaling mode."""

import logging

import jax
import numpy as np
from hmmlearn.hmm import CategoricalHMM

from mm_jax.sequences import BaumWelch, as_batch, processes, random_hmm, sample
from timing import compiled, in_turn, print_machine

# hmmlearn checks its input once for each fit, so a fit of several iterations is the fair unit.
ITERATIONS = 10


def main() -> None:
    key, learner = jax.random.key(0), BaumWelch()
    symbols = sample(key, processes.synthetic_hmm(), 300, shape=(200,))
    model, data = random_hmm(key, states=6, symbols=6), as_batch(symbols)
    operators, initial = (np.array(array, float) for array in model)
    column = np.array(symbols).reshape(-1, 1)

    def rival(iterations: int = ITERATIONS) -> CategoricalHMM:
        peer = CategoricalHMM(
            6, n_iter=iterations, tol=-np.inf, init_params="", implementation="scaling"
        )
        peer.startprob_, peer.transmat_ = operators.sum(0) @ initial, operators.sum(0).T
        peer.emissionprob_ = (operators.sum(2) / operators.sum((0, 2))).T
        return peer.fit(column, [300] * 200)

    start = learner.init(model, data)
    step, compiling = compiled(learner.step, key, start, data)
    state, peer = step(), rival(1)
    outputs = np.array(state.model.operators).sum(2)
    np.testing.assert_allclose(state.log_likelihood * symbols.size, peer.monitor_.history[0], 1e-5)
    np.testing.assert_allclose((outputs / outputs.sum(0)).T, peer.emissionprob_, atol=1e-5)
    # We also count the move before each first symbol, which is 1 in 300.
    np.testing.assert_allclose(state.model.operators.sum(0).T, peer.transmat_, atol=3e-3)

    fast, slow = in_turn(step, rival)
    slow /= ITERATIONS
    print(
        f"mm_jax {1e3 * fast:.2f} ms   hmmlearn {1e3 * slow:.1f} ms   ratio {slow / fast:.1f}   "
        f"compile {compiling:.1f} s"
    )


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print_machine()
    main()
