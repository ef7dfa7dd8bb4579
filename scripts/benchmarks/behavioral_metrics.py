"""The on-policy metric against sweeps of POT's exact solver, and MICo against SciPy's solver.

It then measures the peak memory of both on large chains, each in a process of its own.
"""

import os
import subprocess
import sys
import time
from functools import partial

import jax
import numpy as np
import ot
from scipy.linalg import solve_discrete_lyapunov

from mm_jax import behavior
from timing import compiled, in_turn, print_machine


def random_chain(states: int, successors: int = 5) -> tuple[np.ndarray, np.ndarray]:
    rng, transitions = np.random.default_rng(0), np.zeros((states, states))
    for row in transitions:
        row[rng.choice(states, successors, replace=False)] = rng.dirichlet(np.ones(successors))
    return transitions, rng.random(states)


def ring(states: int) -> tuple[np.ndarray, np.ndarray]:
    """A walk that mixes so slowly that doubling cannot stop early."""
    ahead = np.roll(np.eye(states), 1, axis=1)
    return (ahead + ahead.T + np.eye(states)) / 3, random_chain(states)[1]


def pot_sweeps(
    transitions: np.ndarray, rewards: np.ndarray, discount: float, error: float
) -> np.ndarray:
    """Unordered pairs only, over the supports only, until the error is surely small enough."""
    supports = [np.flatnonzero(row) for row in transitions]
    masses = [row[support] for row, support in zip(transitions, supports, strict=True)]
    distances, change = np.zeros_like(transitions), np.inf
    while discount * change / (1 - discount) > error:
        following = np.zeros_like(distances)
        for x, y in zip(*np.triu_indices(len(rewards), 1), strict=True):
            costs = distances[np.ix_(supports[x], supports[y])]
            moved = ot.emd2(masses[x], masses[y], costs, check_marginals=False)
            following[x, y] = following[y, x] = abs(rewards[x] - rewards[y]) + discount * moved
        distances, change = following, np.abs(following - distances).max()
    return distances


def on_policy() -> None:
    chain = random_chain(100)
    call, compiling = compiled(partial(behavior.policy_bisimulation, successors=5), *chain, 0.9)
    found, start = call(), time.perf_counter()
    theirs = pot_sweeps(*chain, 0.9, float(found.error_bound))
    rival = time.perf_counter() - start
    assert np.abs(found.distances - theirs).max() <= 2 * found.error_bound
    [seconds], share = in_turn(call), found.error_bound / found.distances.max()
    print(
        f"On-policy, 100 states: {1e3 * seconds:.0f} ms (compile {compiling:.1f} s), {found.steps} "
        f"rounds, bound {share:.1e}; POT {rival:.1f} s; {rival / seconds:.0f} times"
    )


def exact_against_entropic() -> None:
    """Why the default is the exact solver: at this epsilon, Sinkhorn is still further off."""
    for states, successors in (100, 5), (30, 30):
        chain = random_chain(states, successors)
        entropic = partial(behavior.sinkhorn_metric, epsilon=0.01, successors=successors)
        exact = partial(behavior.policy_bisimulation, successors=successors)
        calls = [compiled(metric, *chain, 0.9)[0] for metric in (exact, entropic)]
        truth, smoothed = (call().distances for call in calls)
        seconds = in_turn(*calls, rounds=1)
        print(
            f"{states} states, {successors} successors: exact {seconds[0]:.3f} s; Sinkhorn "
            f"{seconds[1]:.2f} s, with a bias of {(smoothed - truth).max() / truth.max():.1%}"
        )


def mico() -> None:
    for name, (transitions, rewards) in ("random", random_chain(500)), ("ring", ring(500)):
        gaps = np.abs(rewards[:, None] - rewards)
        rival = partial(solve_discrete_lyapunov, np.sqrt(0.99) * transitions, gaps)
        call, compiling = compiled(behavior.mico, *jax.device_put((transitions, rewards)), 0.99)
        found, exact = call(), rival()
        error = np.abs(found.distances - exact).max() / exact.max()
        assert error <= 1e-5, error
        seconds, theirs = in_turn(call, rival, rounds=5)
        print(
            f"MICo, 500 states, {name}: {1e3 * seconds:.0f} ms (compile {compiling:.1f} s), "
            f"{found.steps} steps, error {error:.1e}; SciPy {theirs:.2f} s; "
            f"{theirs / seconds:.1f} times"
        )


def large(name: str, states: int, discount: float) -> None:
    """The chain is in float64 on the host, as a user's would be."""
    program = f"""
from behavioral_metrics import behavior, random_chain
assert behavior.{name}(*random_chain({states}), {discount}).converged
"""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", program], cwd=sys.path[0])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(
        f"{name}, {states} states: {time.perf_counter() - start:.0f} s in all, {gigabytes:.2f} GB"
    )


if __name__ == "__main__":
    # These go first, since a child's peak starts from its parent's.
    large("mico", 5000, 0.99)
    large("policy_bisimulation", 1000, 0.9)
    print_machine()
    on_policy()
    mico()
    exact_against_entropic()
