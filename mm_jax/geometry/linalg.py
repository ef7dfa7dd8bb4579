"""Matrix operations on the last two axes, at full precision and with finite derivatives."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Inexact

from mm_jax.geometry.lapack import svd

# Accelerators round the inputs of a product to 10 bits or fewer unless asked not to.
matmul = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
einsum = partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)


def adjoint(matrix: Inexact[Array, "*batch m n"]) -> Inexact[Array, "*batch n m"]:
    """The conjugate transpose."""
    return matrix.mT.conj()


def hermitian_part(matrix: Inexact[Array, "*batch n n"]) -> Inexact[Array, "*batch n n"]:
    """(M + M^H) / 2."""
    return (matrix + adjoint(matrix)) / 2


def identity_like(matrix: Inexact[Array, "*batch n n"]) -> Inexact[Array, "*batch n n"]:
    """Identity matrices of the same shape and dtype."""
    return jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)


@jax.custom_jvp
def polar_factor(matrix: Inexact[Array, "*batch m n"]) -> Inexact[Array, "*batch m n"]:
    """The nearest matrix with orthonormal columns: U V^H, where M = U S V^H."""
    if matrix.shape[-1] == 1:
        norm = jnp.linalg.norm(matrix, axis=-2, keepdims=True).astype(matrix.dtype)
        first = jnp.zeros_like(matrix).at[..., 0, :].set(1)
        return jnp.where(norm == 0, first, matrix / norm)
    left, _, right = svd(matrix)
    return matmul(left, right)


@polar_factor.defjvp
def _polar_factor_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The SVD's own rule divides by differences of singular values, which all vanish on the
    # Stiefel manifold. The product U V^H needs only their sums.
    left, values, right = svd(primals[0])
    values = values.astype(left.dtype)
    rotated = matmul(tangents[0], adjoint(right))
    inside = matmul(adjoint(left), rotated)
    turn = (inside - adjoint(inside)) / (values[..., :, None] + values[..., None, :])
    outside = (rotated - matmul(left, inside)) / values[..., None, :]
    return matmul(left, right), matmul(matmul(left, turn) + outside, right)


@jax.custom_jvp
def qr_factor(matrix: Inexact[Array, "*batch m n"]) -> Inexact[Array, "*batch m n"]:
    """Q of the one QR decomposition whose R has a positive diagonal."""
    q, r = jnp.linalg.qr(matrix)
    diagonal = jnp.diagonal(r, axis1=-2, axis2=-1)
    diagonal = jnp.where(diagonal == 0, 1, diagonal)
    return q * (diagonal / jnp.abs(diagonal).astype(q.dtype))[..., None, :]


@qr_factor.defjvp
def _qr_factor_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # JAX's own rule leaves its products at an accelerator's default precision.
    q = qr_factor(primals[0])
    scaled = jax.lax.linalg.triangular_solve(matmul(adjoint(q), primals[0]), tangents[0])
    inside = matmul(adjoint(q), scaled)
    lower = jnp.tril(inside) - inside * identity_like(inside) / 2
    return q, scaled + matmul(q, lower - adjoint(lower) - inside)


def solve_densely(function: Callable[[Array], Array], target: Array) -> Array:
    """The vector that a linear function takes to the target."""
    return jnp.linalg.solve(jax.jacfwd(function)(jnp.zeros_like(target)), target)
