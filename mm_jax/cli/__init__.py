"""The `mm-jax` command."""

from mm_jax.cli.application import main as main
