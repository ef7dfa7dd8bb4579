import jax
import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from mm_jax.geometry import SO3, Euclidean
from mm_jax.measures import sinkhorn, wasserstein

solve = jax.jit(sinkhorn, static_argnames="max_steps")
distance = jax.jit(wasserstein, static_argnames="power")


def problem(seed):
    rng = np.random.default_rng(seed)
    x, y = (Rotation.from_quat(rng.normal(size=(size, 4))) for size in (17, 29))
    a, b = rng.random(17) * (np.arange(17) % 5 > 0), rng.random(29) * (np.arange(29) != 3)
    costs = np.array([(each.inv() * y).magnitude() for each in x])
    return x.as_matrix(), y.as_matrix(), a / a.sum(), b / b.sum(), costs


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_the_exact_distance_is_bracketed(seed, power):
    x, y, a, b, costs = problem(seed)
    exact = ot.emd2(a, b, costs**power) ** (1 / power)
    found = distance(SO3(), x, y, x_weights=3 * a, y_weights=b, power=power)
    assert found.converged
    assert 0.99 * exact < found.lower_bound <= exact + 1e-6 <= found.distance + 2e-6 < 1.005 * exact
    assert_allclose(found.plan.sum(1), a, atol=1e-6)
    assert_allclose(found.plan.sum(0), b, atol=1e-6)


def test_the_entropic_plan_matches_pot_in_any_units():
    _, _, a, b, costs = problem(0)
    a, b = a + 0.01, b + 0.01
    exact = ot.sinkhorn(a / a.sum(), b / b.sum(), costs, 0.2)
    for unit in 1, 1e-12, 1e12:
        found = solve(unit * costs, x_weights=a, y_weights=b, epsilon=0.2 * unit, tolerance=1e-5)
        assert_allclose(found.plan, exact, atol=2e-6)


def test_large_costs_do_not_underflow():
    found = solve(np.array([[100.0, 101], [101, 100]]), epsilon=0.1)
    assert found.converged
    assert_allclose(found.plan, [[0.499977, 0.000023], [0.000023, 0.499977]], atol=1e-6)
    assert_allclose(solve(1 - np.eye(2), epsilon=1.0).plan[0], [0.365529, 0.134471], atol=1e-6)


@pytest.mark.parametrize("weights", [np.full(3, 1 / 3, np.float32), np.full(3, 2.0)])
def test_masses_need_not_sum_to_one(weights):
    found = distance(Euclidean(1), np.arange(3.0)[:, None], np.zeros((1, 1)), x_weights=weights)
    assert found.converged
    assert_allclose(found.distance, 1, rtol=1e-6)


def test_failure_is_reported():
    _, _, a, b, costs = problem(0)
    early = solve(costs, x_weights=a, y_weights=b, epsilon=1e-4, max_steps=10)
    assert not early.converged
    assert early.lower_bound <= ot.emd2(a, b, costs) <= early.distance
    for bad in {"x_weights": a - 0.01}, {"x_weights": 0 * a}, {"epsilon": -1.0}:
        found = solve(costs, **{"x_weights": a, "y_weights": b, "epsilon": 0.1} | bad)
        assert not found.converged
        assert np.isnan(found.distance)


def test_gradients_match_finite_differences_of_the_exact_distance(x64):
    rng = np.random.default_rng(0)
    x, y, a, b = rng.normal(size=(5, 2)), rng.normal(size=(7, 2)), rng.random(5), rng.random(7)
    changes = rng.normal(size=(5, 2)), rng.normal(size=5)

    def ours(t):
        moved, weights = x + t * changes[0], a + t * changes[1]
        options = {"power": 2, "epsilon": 2e-3, "tolerance": 1e-7}
        return wasserstein(
            Euclidean(2), moved, y, x_weights=weights, y_weights=b, **options
        ).distance

    def exact(t):
        weights = a + t * changes[1]
        return ot.emd2(weights / weights.sum(), b / b.sum(), ot.dist(x + t * changes[0], y)) ** 0.5

    assert_allclose(jax.jit(jax.grad(ours))(0.0), (exact(1e-6) - exact(-1e-6)) / 2e-6, atol=0.01)
