"""Manifolds, their means, and optimizers that stay on them."""

from mm_jax.geometry.bounded import Interval, Positive
from mm_jax.geometry.euclidean import Euclidean
from mm_jax.geometry.gradients import value_and_grad
from mm_jax.geometry.inertia import inertia_to_second_moment, second_moment_to_inertia
from mm_jax.geometry.manifold import Manifold
from mm_jax.geometry.means import Mean, cayley_mean, chordal_mean, frechet_mean
from mm_jax.geometry.minimization import Minimum, conjugate_gradient
from mm_jax.geometry.optimizers import riemannian_adam, riemannian_sgd, rosm
from mm_jax.geometry.product import Product
from mm_jax.geometry.quaternions import UnitQuaternions
from mm_jax.geometry.rotations import (
    matrix_to_quaternion,
    matrix_to_rotation_vector,
    quaternion_to_matrix,
    rotation_vector_to_matrix,
)
from mm_jax.geometry.simplex import Simplex
from mm_jax.geometry.so3 import SO3
from mm_jax.geometry.spd import SPD
from mm_jax.geometry.sphere import Sphere
from mm_jax.geometry.stacks import pairwise
from mm_jax.geometry.stiefel import Stiefel

__all__ = [
    "SO3",
    "SPD",
    "Euclidean",
    "Interval",
    "Manifold",
    "Mean",
    "Minimum",
    "Positive",
    "Product",
    "Simplex",
    "Sphere",
    "Stiefel",
    "UnitQuaternions",
    "cayley_mean",
    "chordal_mean",
    "conjugate_gradient",
    "frechet_mean",
    "inertia_to_second_moment",
    "matrix_to_quaternion",
    "matrix_to_rotation_vector",
    "pairwise",
    "quaternion_to_matrix",
    "riemannian_adam",
    "riemannian_sgd",
    "rosm",
    "rotation_vector_to_matrix",
    "second_moment_to_inertia",
    "value_and_grad",
]
