"""Many runs of an experiment, across processes. Their public surface is `mm-jax run --multirun`."""

__all__: list[str] = []
