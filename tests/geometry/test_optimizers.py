from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from mm_jax.geometry import Stiefel, riemannian_adam, riemannian_sgd, rosm, value_and_grad
from oracles import complex_normal

OPTIMIZERS = {
    "sgd": riemannian_sgd,
    "momentum": partial(riemannian_sgd, momentum=0.5),
    "adam": riemannian_adam,
    "rosm": rosm,
}


def minimize(optimizer, loss, x, steps):
    def step(carry, _):
        x, state = carry
        updates, state = optimizer.update(value_and_grad(loss)(x)[1], state, x)
        return (optax.apply_updates(x, updates), state), None

    return jax.lax.scan(step, (x, optimizer.init(x)), length=steps)[0][0]


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize(("dtype", "retraction"), [(float, "qr"), (complex, "wen_yin")])
def test_solves_a_stack_of_procrustes_problems(make, dtype, retraction):
    manifold = Stiefel(6, 2, dtype=dtype, retraction=retraction)
    target = complex_normal(np.random.default_rng(0), 3, 6, 2)
    target = target if dtype is complex else target.real
    left, _, right = np.linalg.svd(target, full_matrices=False)
    optimizer = optax.chain(optax.identity(), make(manifold, optax.cosine_decay_schedule(0.1, 400)))
    start = manifold.random(jax.random.key(0), (3,))
    found = minimize(optimizer, lambda x: -jnp.vdot(target, x).real, start, 400)
    assert_allclose(found, left @ right, atol=2e-3)


def test_rosm_follows_the_thesis_step_by_step(x64):
    rng = np.random.default_rng(0)
    x = expected = np.linalg.qr(complex_normal(rng, 8, 2))[0]
    optimizer = rosm(Stiefel(8, 2, retraction="wen_yin"), 0.75)
    state, momentum = optimizer.init(x), 0
    for gradient in complex_normal(rng, 4, 8, 2):
        updates, state = optimizer.update(jnp.asarray(gradient), state, jnp.asarray(x))
        x = x + updates
        momentum = 0.9 * momentum + 0.1 * gradient / np.linalg.norm(gradient, 2)
        momentum /= np.linalg.norm(momentum, 2)
        u, v = np.hstack([momentum, expected]), np.hstack([expected, -momentum]).conj().T
        expected = expected - 0.75 * u @ np.linalg.solve(np.eye(4) + 0.375 * v @ u, v @ expected)
    assert_allclose(x, expected, atol=1e-12)


def test_adam_on_a_circle_is_scalar_adam_on_the_angle(x64):
    optimizer, flat = riemannian_adam(Stiefel(2, 1), 1e-3), optax.adam(1e-3)
    found = minimize(optimizer, lambda x: x[0, 0] + 3 * x[1, 0], jnp.array([[1.0], [0.0]]), 50)
    angle = minimize(flat, lambda a: jnp.cos(a) + 3 * jnp.sin(a), jnp.zeros(()), 50)
    assert_allclose(np.arctan2(found[1, 0], found[0, 0]), angle, atol=1e-7)


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_needs_the_parameters(make):
    optimizer, x = make(Stiefel(2, 1), 0.1), jnp.array([[1.0], [0.0]])
    with pytest.raises(ValueError, match="needs the point"):
        optimizer.update(x, optimizer.init(x))
