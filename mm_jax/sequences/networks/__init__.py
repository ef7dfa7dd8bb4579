"""Tensor networks over sequences: their probabilities, and the models that they tend to."""

from mm_jax.sequences.networks.chains import chain_log_probability
from mm_jax.sequences.networks.kinds import LPS, MPS, BornMachine, NonNegativeMPS
from mm_jax.sequences.networks.limits import Limit, limit
from mm_jax.sequences.networks.rewriting import block, stack_cores, to_lps, to_mps

__all__ = [
    "LPS",
    "MPS",
    "BornMachine",
    "Limit",
    "NonNegativeMPS",
    "block",
    "chain_log_probability",
    "limit",
    "stack_cores",
    "to_lps",
    "to_mps",
]
