"""Kernels on manifolds, and distances between weighted sets of points."""

from mm_jax.measures.discrepancy import energy_distance, mmd, squared_mmd
from mm_jax.measures.kernels import chordal_kernel, geodesic_kernel
from mm_jax.measures.rates import median_heuristic, smallest_definite_rate
from mm_jax.measures.spectral_kernels import heat_kernel, matern_kernel
from mm_jax.measures.transport import Transport, sinkhorn, wasserstein

__all__ = [
    "Transport",
    "chordal_kernel",
    "energy_distance",
    "geodesic_kernel",
    "heat_kernel",
    "matern_kernel",
    "median_heuristic",
    "mmd",
    "sinkhorn",
    "smallest_definite_rate",
    "squared_mmd",
    "wasserstein",
]
