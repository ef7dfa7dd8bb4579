"""A few points that stand for many: herding, resampling and the particle filter."""

from mm_jax.sampling.herding import Herded, flat_herd, herd
from mm_jax.sampling.optimal_weights import Weights, optimal_weights
from mm_jax.sampling.ot_resampling import Transported, ot_resample
from mm_jax.sampling.particle_filter import Filtered, particle_filter
from mm_jax.sampling.refinement import refine
from mm_jax.sampling.resampling import (
    Rows,
    effective_sample_size,
    multinomial_resample,
    systematic_resample,
)
from mm_jax.sampling.row_herding import herd_rows

__all__ = [
    "Filtered",
    "Herded",
    "Rows",
    "Transported",
    "Weights",
    "effective_sample_size",
    "flat_herd",
    "herd",
    "herd_rows",
    "multinomial_resample",
    "optimal_weights",
    "ot_resample",
    "particle_filter",
    "refine",
    "systematic_resample",
]
