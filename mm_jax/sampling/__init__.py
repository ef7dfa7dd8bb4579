"""A few points that stand for many: herding, resampling, particle filters and recursive ABC."""

from mm_jax.sampling.abc_estimation import Estimated, recursive_abc
from mm_jax.sampling.abc_regression import abc_weights
from mm_jax.sampling.abc_rounds import ABCState, abc_ask, abc_init, abc_tell
from mm_jax.sampling.filtering import Filtered, particle_filter
from mm_jax.sampling.herding import Herded, flat_herd, herd
from mm_jax.sampling.ot_resampling import Transported, ot_resample
from mm_jax.sampling.refinement import refine
from mm_jax.sampling.resampling import (
    Rows,
    effective_sample_size,
    multinomial_resample,
    systematic_resample,
)
from mm_jax.sampling.reweighting import Weights, optimal_weights
from mm_jax.sampling.row_herding import herd_rows
from mm_jax.sampling.summaries import flatten, moments

__all__ = [
    "ABCState",
    "Estimated",
    "Filtered",
    "Herded",
    "Rows",
    "Transported",
    "Weights",
    "abc_ask",
    "abc_init",
    "abc_tell",
    "abc_weights",
    "effective_sample_size",
    "flat_herd",
    "flatten",
    "herd",
    "herd_rows",
    "moments",
    "multinomial_resample",
    "optimal_weights",
    "ot_resample",
    "particle_filter",
    "recursive_abc",
    "refine",
    "systematic_resample",
]
