"""The exact cost of optimal transport, on the host, for scoring experiments."""

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

_ROUTES = 4


def _staircase(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The routes of the north-west corner plan, which make any program feasible."""
    ends = np.cumsum(a)[:-1], np.cumsum(b)[:-1]
    starts = np.concatenate([[0], *ends])
    return np.searchsorted(ends[0], starts, "right"), np.searchsorted(ends[1], starts, "right")


def exact_cost(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """The least <P, C> over plans with marginals a and b, each of sum one.

    A plan uses few of the routes. So solve over the cheap ones, add those that the dual solution
    shows to be worth taking, and repeat until there are none.
    """
    (n, m), unit = costs.shape, float(np.abs(costs).max()) or 1.0
    costs = reduced = np.asarray(costs, float) / unit
    # The solver's tolerances are absolute, so it gets masses near one.
    masses = np.concatenate([a / a.sum(), b / b.sum()]) * (n + m)
    routes = np.zeros((n, m), bool)
    routes[_staircase(masses[:n], masses[n:])] = True
    while True:
        for axis in 0, 1:
            cheapest = np.argsort(reduced, axis).take(range(min(_ROUTES, costs.shape[axis])), axis)
            np.put_along_axis(routes, cheapest, True, axis)
        rows, columns = np.nonzero(routes)
        entries = np.append(rows, n + columns), np.tile(np.arange(len(rows)), 2)
        balance = coo_array((np.ones(2 * len(rows)), entries), shape=(n + m, len(rows)))
        found = linprog(costs[routes], A_eq=balance, b_eq=masses, options={"presolve": False})
        if not found.success:
            raise RuntimeError(f"The transport program failed: {found.message}")
        prices = found.eqlin.marginals
        reduced = np.where(routes, np.inf, costs - prices[:n, None] - prices[None, n:])
        if reduced.min() > -1e-9:
            return unit * found.fun / (n + m)
