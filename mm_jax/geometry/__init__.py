"""Manifolds, and optax optimizers that stay on them."""

from mm_jax.geometry.gradients import value_and_grad
from mm_jax.geometry.manifold import Manifold
from mm_jax.geometry.optimizers import riemannian_adam, riemannian_sgd, rosm
from mm_jax.geometry.stiefel import Stiefel

__all__ = ["Manifold", "Stiefel", "riemannian_adam", "riemannian_sgd", "rosm", "value_and_grad"]
