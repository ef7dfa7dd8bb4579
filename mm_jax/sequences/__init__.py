"""Hidden quantum Markov models, their classical relatives, and their learners."""

from mm_jax.sequences.batches import Batch, as_batch, pack
from mm_jax.sequences.baum_welch import BaumWelch
from mm_jax.sequences.conversions import hmm_to_hqmm
from mm_jax.sequences.filtering import filter_states, predict, sample
from mm_jax.sequences.givens import GivensSearch
from mm_jax.sequences.learner import Learner
from mm_jax.sequences.likelihood import description_accuracy, log_likelihood
from mm_jax.sequences.models import HMM, HQMM, MISSING, OOM, PositionalHQMM
from mm_jax.sequences.polar_ascent import PolarAscent
from mm_jax.sequences.random_models import random_hmm, random_hqmm, random_positional_hqmm
from mm_jax.sequences.rosm import ROSM
from mm_jax.sequences.stationary import stationary_state
from mm_jax.sequences.training import fit, fit_init, fit_result, fit_step

__all__ = [
    "HMM",
    "HQMM",
    "MISSING",
    "OOM",
    "ROSM",
    "Batch",
    "BaumWelch",
    "GivensSearch",
    "Learner",
    "PolarAscent",
    "PositionalHQMM",
    "as_batch",
    "description_accuracy",
    "filter_states",
    "fit",
    "fit_init",
    "fit_result",
    "fit_step",
    "hmm_to_hqmm",
    "log_likelihood",
    "pack",
    "predict",
    "random_hmm",
    "random_hqmm",
    "random_positional_hqmm",
    "sample",
    "stationary_state",
]
