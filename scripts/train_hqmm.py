"""Train an HQMM with a plain optax loop: a script to copy and change.

python scripts/train_hqmm.py reads.fasta model.npz
"""

import argparse

import jax
import numpy as np
import optax

from mm_jax.geometry import Stiefel, riemannian_adam, value_and_grad
from mm_jax.io import InputError, SequenceModels, read_sequences, save_models
from mm_jax.sequences import HQMM, log_likelihood, random_hqmm


def main(file: str, out: str, states: int, rank: int, steps: int, seed: int) -> None:
    data, rng = read_sequences(file), np.random.default_rng(seed)
    symbols, batch_size = len(data.alphabet.symbols), 32
    width = min(max(map(len, data.sequences)), 300)
    start = random_hqmm(jax.random.key(seed), states=states, symbols=symbols, rank=rank)
    manifold = Stiefel(symbols * rank * states, states)
    optimizer = riemannian_adam(manifold, optax.cosine_decay_schedule(0.2, steps))

    def model(point: jax.Array) -> HQMM:
        return start._replace(kraus=point.reshape(start.kraus.shape))

    def loss(point: jax.Array, batch: jax.Array, lengths: jax.Array) -> jax.Array:
        return -log_likelihood(model(point), batch, lengths=lengths).sum() / lengths.sum().clip(1)

    @jax.jit
    def update(point: jax.Array, state: optax.OptState, *batch: np.ndarray) -> tuple:
        value, gradient = value_and_grad(loss)(point, *batch)
        updates, state = optimizer.update(gradient, state, point)
        return optax.apply_updates(point, updates), state, value

    def random_piece() -> np.ndarray:
        sequence = data.sequences[rng.integers(len(data.sequences))]
        return sequence[rng.integers(max(len(sequence) - width, 0) + 1) :][:width]

    point = start.kraus.reshape(-1, states)
    state = optimizer.init(point)
    for step in range(1, steps + 1):
        pieces = [random_piece() for _ in range(batch_size)]
        batch = np.stack([np.pad(piece, (0, width - len(piece))) for piece in pieces])
        point, state, value = update(point, state, batch, np.array([*map(len, pieces)]))
        if step % 50 == 0:
            print(f"step {step}: {value:.4f} nats for each symbol")
    save_models(out, SequenceModels((model(point),), data.alphabet))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("out")
    for name, default in {"states": 4, "rank": 2, "steps": 300, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    try:
        main(**vars(parser.parse_args()))
    except InputError as error:
        parser.error(str(error))
