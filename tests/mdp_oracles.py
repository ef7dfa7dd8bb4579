"""Behavioural metrics the slow way, in NumPy and POT."""

import numpy as np
import ot
from scipy.linalg import solve_discrete_lyapunov


def random_mdp(seed, states, actions, successors, *, ties=False):
    """With ties, chances and rewards take few values, so that transport problems are degenerate."""
    rng = np.random.default_rng(seed)
    transitions = np.zeros((states, actions, states))
    for row in transitions.reshape(-1, states):
        count = successors if rng.random() < 0.7 else rng.integers(1, successors + 1)
        row[rng.choice(states, count, replace=False)] = 1 if ties else rng.random(count) + 1e-3
    rewards = rng.integers(3, size=(states, actions)) / 2 if ties else rng.random((states, actions))
    return transitions / transitions.sum(axis=-1, keepdims=True), rewards


def random_chain(seed, states, successors, **options):
    return tuple(array[:, 0] for array in random_mdp(seed, states, 1, successors, **options))


def gaps(rewards):
    return np.abs(rewards[:, None] - rewards[None])


def values(transitions, rewards, discount):
    return np.linalg.solve(np.eye(len(rewards)) - discount * transitions, rewards)


def optimal_values(transitions, rewards, discount):
    found = np.zeros(len(rewards))
    for _ in range(int(35 / (1 - discount))):
        found = (rewards + discount * transitions @ found).max(axis=1)
    return found


def exact_metric(transitions, rewards, discount):
    """Ferns' metric: POT's plans, alternating with the optimal values of the MDP on pairs."""
    if rewards.ndim == 1:
        transitions, rewards = transitions[:, None], rewards[:, None]
    states, actions = rewards.shape
    distances, rows = 1 - np.eye(states), np.ascontiguousarray(transitions)
    for _ in range(50):
        plans = [
            ot.emd(rows[x, action], rows[y, action], distances)
            for x, y, action in np.ndindex(states, states, actions)
        ]
        coupled = np.reshape(plans, (states**2, actions, -1)), gaps(rewards).reshape(-1, actions)
        if actions == 1:
            following = values(coupled[0][:, 0], coupled[1][:, 0], discount)
        else:
            following = optimal_values(*coupled, discount)
        before, distances = distances, following.reshape(states, states)
        if np.abs(distances - before).max() < 1e-11:
            return distances
    raise AssertionError("the oracle did not converge")


def exact_mico(transitions, rewards, discount):
    return solve_discrete_lyapunov(np.sqrt(discount) * transitions, gaps(rewards))


def reduced(distances):
    own = np.diag(distances) / 2
    return distances - own[:, None] - own[None]
