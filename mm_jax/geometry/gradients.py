"""Gradients that point uphill for complex parameters too."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def value_and_grad(
    function: Callable[..., Any], *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `jax.value_and_grad` in the first argument, with the gradient dL/dRe + i dL/dIm.

    For a real loss of complex parameters `jax.grad` gives the conjugate of this, and descending
    along that climbs in the imaginary part. The optimizers here follow optax in expecting the
    conjugation to be done already, exactly once. For real parameters nothing changes.

    Example:
        >>> from mm_jax.geometry import value_and_grad
        >>> _, gradient = value_and_grad(lambda z: z.real**2 + z.imag**2)(1 + 2j)
        >>> complex(gradient)
        (2+4j)
    """

    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, gradient = jax.value_and_grad(function, has_aux=has_aux)(*args, **kwargs)
        return value, jax.tree.map(jnp.conj, gradient)

    return evaluate
