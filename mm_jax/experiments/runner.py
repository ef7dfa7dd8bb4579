"""The list of experiments, and what surrounds a run of any of them."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from mm_jax.experiments import (
    attitude_tracking,
    configuration,
    hqmm_learners,
    hqmm_splice,
    hqmm_synthetic,
    kernel_definiteness,
    resampling,
)
from mm_jax.experiments.configuration import Config
from mm_jax.io.run_folders import RunFolder
from mm_jax.reports.terminal import Advance


class Experiment(NamedTuple):
    """`run` returns named tables, each a list of rows with the same keys.

    `prepare` reads and checks the inputs before the run folder is made, so that bad input leaves
    nothing behind. `run` gets what it returns.
    """

    description: str
    schema: type[Config]
    prepare: Callable[[Any], Any]
    run: Callable[[Any, Any, RunFolder, Advance], dict[str, list[dict[str, Any]]]]


EXPERIMENTS = {
    module.__name__.rpartition(".")[2]: Experiment(
        str(module.__doc__).splitlines()[0], module.Settings, module.prepare, module.run
    )
    for module in (
        hqmm_synthetic,
        hqmm_learners,
        hqmm_splice,
        resampling,
        kernel_definiteness,
        attitude_tracking,
    )
}


def configure(name: str, overrides: Sequence[str]) -> Config:
    configuration.require_choice("experiment", name, EXPERIMENTS)
    return configuration.load(name, EXPERIMENTS[name].schema, overrides)


def _new_folder(name: str) -> Path:
    stamp = datetime.now().strftime("%Y-%m-%d-%H%M%S")
    candidates = (Path("runs", name, f"{stamp}-{n}" if n > 1 else stamp) for n in count(1))
    return next(path for path in candidates if not path.exists())


def execute(
    name: str, config: Config, out: Path | None, advance: Advance
) -> tuple[Path, dict[str, Any]]:
    """Run an experiment, and return its folder and its summary."""
    experiment, start = EXPERIMENTS[name], time.perf_counter()
    inputs = experiment.prepare(config)
    folder = RunFolder(out or _new_folder(name), configuration.to_yaml(config))
    results = experiment.run(config, inputs, folder, advance)
    return folder.path, folder.finish(name, config.seed, results, time.perf_counter() - start)
