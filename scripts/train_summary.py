"""Summarise rotations with a plain optax loop: a start for a loss of your own.

Usage: train_summary.py QUATERNIONS.npy COUNT OUT.npy

The quaternions are [n, 4], in either order. `mm-jax herd` does this job with checks and any format.
"""

import sys

import jax
import numpy as np
import optax

from mm_jax.geometry import UnitQuaternions, pairwise, riemannian_adam
from mm_jax.measures import geodesic_kernel, median_heuristic, squared_mmd
from mm_jax.sampling import herd_rows

STEPS, BATCH_SIZE = 300, 1024


def main(source: str, count: str, out: str) -> None:
    manifold = UnitQuaternions()
    shuffle_key, start_key, key = jax.random.split(jax.random.key(0), 3)
    points = manifold.project(jax.random.permutation(shuffle_key, np.load(source)))
    rate = median_heuristic(pairwise(manifold.distance, points[:256]))
    kernel = geodesic_kernel(manifold, rate)
    optimizer = riemannian_adam(manifold, optax.cosine_decay_schedule(0.05 / rate, STEPS))

    @jax.jit
    def step(key: jax.Array, summary: jax.Array, state: optax.OptState) -> tuple:
        batch = jax.random.choice(key, points, (BATCH_SIZE,))
        gradient = jax.grad(lambda summary: squared_mmd(kernel, batch, summary))(summary)
        updates, state = optimizer.update(gradient, state, summary)
        return optax.apply_updates(summary, updates), state

    summary = herd_rows(
        start_key, kernel, points, int(count), replace=False, candidates=4096
    ).points
    state = optimizer.init(summary)
    for step_key in jax.random.split(key, STEPS):
        summary, state = step(step_key, summary, state)
    np.save(out, summary)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        raise SystemExit(__doc__)
    main(*sys.argv[1:])
