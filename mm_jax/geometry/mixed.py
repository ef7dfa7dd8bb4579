"""A pytree of parameters whose parts live on different manifolds."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mm_jax.geometry.manifold import Manifold, Point, Tangent


def _is_part(node: Any) -> bool:
    return node is None or isinstance(node, Manifold)


class Mixed:
    """What an optimizer needs of a manifold, or of a pytree of them where None is unconstrained."""

    def __init__(self, manifolds: Any) -> None:
        for part in jax.tree.leaves(manifolds, is_leaf=_is_part):
            if not _is_part(part) or isinstance(part, type):
                raise TypeError(f"Expected a manifold, such as SO3(), or None, got {part!r}.")
        self.manifolds = manifolds

    def _each(self, curved: Callable[..., Any], flat: Callable[..., Any], *trees: Any) -> Any:
        def apply(manifold: Manifold | None, *parts: Any) -> Any:
            return jax.tree.map(flat, *parts) if manifold is None else curved(manifold, *parts)

        return jax.tree.map(apply, self.manifolds, *trees, is_leaf=_is_part)

    def gradient(self, x: Point, ambient: Tangent) -> Tangent:
        return self._each(lambda m, x, g: m.gradient(x, g), lambda _, g: g, x, ambient)

    def squared_norms(self, x: Point, v: Tangent) -> Any:
        """One for each point, and one for each unconstrained number."""
        return self._each(lambda m, x, v: m.inner(x, v, v), lambda _, v: (v * v.conj()).real, x, v)

    def retract(self, x: Point, v: Tangent) -> Point:
        return self._each(lambda m, x, v: m.retract(x, v), jnp.add, x, v)

    def transport(self, x: Point, y: Point, v: Tangent) -> Tangent:
        """It ends with a projection, so that rounding cannot lead a momentum off the tangents."""
        return self._each(
            lambda m, x, y, v: m.tangent(y, m.transport(x, y, v)), lambda x, y, v: v, x, y, v
        )
