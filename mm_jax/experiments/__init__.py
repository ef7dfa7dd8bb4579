"""Experiments: a config in, a run folder out. Their public surface is `mm-jax run`."""

__all__: list[str] = []
