"""Control tasks from dm_control and Gymnasium, as an agent sees them."""

from mm_jax.simulators.environments import Environment, Outcome
from mm_jax.simulators.settings import DistractorSettings, EnvironmentSettings

__all__ = ["DistractorSettings", "Environment", "EnvironmentSettings", "Outcome"]
