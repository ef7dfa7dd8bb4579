"""What every launcher runs in a process of its own."""

import os
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

import jax

from mm_jax.experiments.catalogue import Experiment
from mm_jax.experiments.runner import Job, RunOptions, describe, execute
from mm_jax.io.claims import allow_many_claims
from mm_jax.io.sweep_folders import is_sweep
from mm_jax.reports.terminal import Advance, progress_bar
from mm_jax.workflows.process import set_up_jax

# The share of a GPU's memory that JAX takes when it has the GPU to itself.
_MEMORY_SHARE = 0.75


class Batch(NamedTuple):
    """The jobs that one process runs. It continues whatever their folders hold, so may run twice.

    `directory` and `x64` are the driver's, which a worker on another machine does not inherit.
    """

    experiment: Experiment
    jobs: list[Job]
    options: RunOptions
    directory: Path
    x64: bool

    @property
    def log(self) -> Path:
        path = self.jobs[0].path
        return path.parent / "logs" / f"{path.name}.txt"


def gpu_environment(gpus: float | None) -> dict[str, str]:
    """Keep a job that has part of a GPU to that part of its memory."""
    if gpus == 0:
        return {"JAX_PLATFORMS": "cpu"}
    if gpus is None or gpus >= 1:
        return {}
    return {"XLA_PYTHON_CLIENT_MEM_FRACTION": f"{_MEMORY_SHARE * gpus:.4f}"}


def attempt(batch: Batch, advance: Advance) -> str | None:
    """Run the batch in this process, and say what went wrong, if anything did."""
    allow_many_claims()
    try:
        execute(batch.experiment, batch.jobs, batch.options, advance)
    except Exception as error:
        with batch.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
            traceback.print_exc(file=log)
        return describe(error)
    return None


def work(batch: Batch, environment: dict[str, str]) -> str | None:
    """Take over a fresh process, in which JAX has not yet looked for devices."""
    folder = batch.directory / batch.log.parents[1]
    if not (batch.directory.is_dir() and is_sweep(folder)):
        return f"its machine cannot see {folder}; all machines must share that folder"
    os.chdir(batch.directory)
    with batch.log.open("ab") as log:
        for stream, descriptor in (sys.stdout, 1), (sys.stderr, 2):
            stream.flush()
            os.dup2(log.fileno(), descriptor)
    os.environ.update(environment)
    if "JAX_PLATFORMS" in environment:  # JAX read this one when it was imported.
        jax.config.update("jax_platforms", environment["JAX_PLATFORMS"])
    jax.config.update("jax_enable_x64", batch.x64)
    set_up_jax()
    with progress_bar(batch.experiment.name) as advance:
        return attempt(batch, advance)
