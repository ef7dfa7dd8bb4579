"""Aggregate scores over runs and tasks, and their bootstrap intervals."""

from mm_jax.evaluation.aggregates import (
    interquartile_mean,
    mean_score,
    median_score,
    optimality_gap,
    performance_profile,
    probability_of_improvement,
    task_means,
)
from mm_jax.evaluation.bootstrap import ConfidenceInterval, stratified_bootstrap

__all__ = [
    "ConfidenceInterval",
    "interquartile_mean",
    "mean_score",
    "median_score",
    "optimality_gap",
    "performance_profile",
    "probability_of_improvement",
    "stratified_bootstrap",
    "task_means",
]
