import numpy as np
import ot
import pytest

from mm_jax.workflows.exact_transport import exact_cost


@pytest.mark.parametrize("shape", [(1, 5), (3, 2), (40, 40), (30, 90)])
@pytest.mark.parametrize("seed", range(3))
def test_matches_pot(shape, seed):
    rng = np.random.default_rng(seed)
    costs = ot.dist(rng.normal(size=(shape[0], 2)), rng.normal(size=(shape[1], 2)) + 1)
    a, b = np.ones(shape[0]), np.maximum(rng.integers(-1, 3, shape[1]), np.arange(shape[1]) == 0)
    assert exact_cost(costs, a, b) == pytest.approx(ot.emd2(a / a.sum(), b / b.sum(), costs))
