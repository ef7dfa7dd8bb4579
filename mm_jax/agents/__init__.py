"""Soft actor-critic agents whose representation follows a behavioural distance."""

from mm_jax.agents.agent_files import load_agent
from mm_jax.agents.distances import Distance, Latents
from mm_jax.agents.trained import Agent

__all__ = ["Agent", "Distance", "Latents", "load_agent"]
