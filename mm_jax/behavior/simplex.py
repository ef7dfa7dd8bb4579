"""Many small transport problems at once, solved exactly by the network simplex method.

The last axis of every array runs over problems, so that each operation is one vectorised pass. A
problem has k sources, nodes 0 to k - 1, and k sinks, nodes k to 2k - 1. Its basis is a spanning
tree of 2k - 1 edges. Removing an edge cuts the tree in two, and the nodes on its source's side are
kept as a set of bits. Those sets give a pivot's cycle and the potentials without a walk.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_WORD = 32


class Basis(NamedTuple):
    """Each is [edge, problem], except the sets, which are [edge, word, problem]."""

    rows: Array
    columns: Array
    flows: Array
    sides: Array


def pick(array: Array, index: Array) -> Array:
    """Each problem's own entry along the first axis."""
    index = jnp.expand_dims(index, range(array.ndim - 1))
    return jnp.take_along_axis(array, index, axis=0, mode="clip")[0]


def _packed(members: Array) -> Array:
    edges, nodes, problems = members.shape
    bits = members.astype(jnp.uint32) << (np.arange(nodes, dtype=np.uint32) % _WORD)[None, :, None]
    words = [
        bits[:, at : at + _WORD].sum(axis=1, dtype=jnp.uint32) for at in range(0, nodes, _WORD)
    ]
    return jnp.stack(words, axis=1).reshape(edges, -1, problems)


def _unpacked(sides: Array, nodes: int) -> Array:
    """[..., word, problem] to zeros and ones [..., node, problem]."""
    words = jnp.repeat(sides, min(nodes, _WORD), axis=-2)[..., :nodes, :]
    return words >> (lax.broadcasted_iota(jnp.uint32, words.shape, words.ndim - 2) % _WORD) & 1


def _holds(sides: Array, nodes: Array) -> Array:
    """Whether sets [edge or 1, word, problem] hold nodes [edge or 1, problem]."""
    words = sides[:, 0]
    for word in range(1, sides.shape[1]):
        words = jnp.where(nodes // _WORD == word, sides[:, word], words)
    return (words >> (nodes % _WORD).astype(jnp.uint32) & 1).astype(bool)


def corner_basis(supply: Array, demand: Array) -> Basis:
    """The north-west corner rule, which is optimal if both sides are sorted along a line."""
    size = len(supply)

    def step(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        row, column, to_send, to_take = carry
        flow = jnp.minimum(to_send, to_take)
        right = (row == size - 1) | ((to_take < to_send) & (column < size - 1))
        to_send = jnp.where(right, to_send - flow, pick(supply, row + 1))
        to_take = jnp.where(right, pick(demand, column + 1), to_take - flow)
        return (row + ~right, column + right, to_send, to_take), (row, column, flow, right)

    zero = jnp.zeros(supply.shape[1], jnp.int32)
    start: tuple[Array, ...] = zero, zero, supply[0], demand[0]
    rows, columns, flows, right = lax.scan(step, start, length=2 * size - 1)[1]
    # The staircase's earlier nodes hang on an edge's source if it came by a step to the right, and
    # the later ones if it leaves by one.
    came, leaves = jnp.roll(right, 1, axis=0)[:, None], right[:, None]
    places, row, column = jnp.arange(size)[None, :, None], rows[:, None], columns[:, None]
    sources = (places == row) | jnp.where(places < row, came, leaves)
    sinks = (places != column) & jnp.where(places < column, came, leaves)
    return Basis(rows, columns, flows, _packed(jnp.concatenate([sources, sinks], axis=1)))


def _pivot(basis: Basis, row: Array, column: Array, active: Array) -> tuple[Basis, Array]:
    """Bring an edge into each active problem's tree, and also give that edge's set."""
    size = (len(basis.rows) + 1) // 2
    has_source, has_sink = _holds(basis.sides, row[None]), _holds(basis.sides, size + column[None])
    on_cycle = (has_source != has_sink) & active[None]
    room = jnp.where(on_cycle & has_source, basis.flows, jnp.inf)
    leaving = jnp.argmin(room, axis=0)
    amount, side = jnp.where(active, pick(room, leaving), 0)[None], pick(basis.sides, leaving)[None]
    replaced = (jnp.arange(len(room))[:, None] == leaving[None]) & active[None]
    flows = basis.flows + jnp.where(on_cycle, jnp.where(has_source, -amount, amount), 0)
    # The part of the tree that is cut off moves across each other edge of the cycle.
    moved = jnp.where(_holds(side, basis.rows)[:, None], ~side, side)
    following = Basis(
        jnp.where(replaced, row[None], basis.rows),
        jnp.where(replaced, column[None], basis.columns),
        jnp.where(replaced, amount, flows),
        jnp.where((on_cycle & ~replaced)[:, None], basis.sides ^ moved, basis.sides),
    )
    return following, side[0]


def optimize(
    basis: Basis, costs: Array, supply: Array, demand: Array, slack: Array
) -> tuple[Basis, Array, Array]:
    """Pivot until no edge would save more than `slack` for each unit of mass.

    Returns:
        The basis, and potentials f and g [k, problem] with f_i + g_j at most the cost wherever
        there is mass. They bound the optimum from below, even if pivots ran out.
    """
    size = len(supply)
    on_edges = jnp.take_along_axis(costs.reshape(size**2, -1), size * basis.rows + basis.columns, 0)
    members = _unpacked(basis.sides, 2 * size).astype(costs.dtype)
    heights = jnp.sum(on_edges[:, None] * (members - members[:, :1]), axis=0)
    costs = jnp.where((supply[:, None] > 0) & (demand[None] > 0), costs, jnp.inf)

    def best_edge(heights: Array) -> tuple[Array, Array, Array]:
        # Rows first, since a plain minimum is vectorised and an argmin is not.
        savings = jnp.min(costs + heights[None, size:], axis=1) - heights[:size]
        row = jnp.argmin(savings, axis=0).astype(jnp.int32)
        column = jnp.argmin(pick(costs, row) + heights[size:], axis=0).astype(jnp.int32)
        return row, column, pick(savings, row)

    def step(state: tuple) -> tuple:
        basis, heights, (row, column, saving), pivots = state
        active = saving < -slack
        basis, side = _pivot(basis, row, column, active)
        shift = jnp.where(active, saving, 0)[None]
        heights += shift * _unpacked(side, 2 * size).astype(costs.dtype)
        return basis, heights, best_edge(heights), pivots + 1

    def unfinished(state: tuple) -> Array:
        # Degenerate pivots could cycle, hence the limit. A cold start takes about 3k of them.
        return jnp.any(state[2][2] < -slack) & (state[3] < 20 * size + size**2)

    basis, heights, *_ = lax.while_loop(unfinished, step, (basis, heights, best_edge(heights), 0))
    g = jnp.where(demand > 0, heights[:1] - heights[size:], 0)
    return basis, jnp.where(supply > 0, jnp.min(costs - g[None], axis=1), 0), g
