"""The list of experiments, and what the runner asks of each."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, TypeAlias

from mm_jax.experiments import configuration
from mm_jax.experiments.configuration import Config
from mm_jax.io.errors import require_choice
from mm_jax.io.run_folders import RunFolder
from mm_jax.reports.terminal import Advance

NAMES = (
    "hqmm_synthetic",
    "hqmm_training",
    "hqmm_tuning",
    "hqmm_learners",
    "hqmm_splice",
    "expressiveness",
    "controlled_hqmm",
    "resampling",
    "kernel_definiteness",
    "attitude_tracking",
    "abc_covariance",
    "abc_inertia",
    "behavioral_metrics",
    "eigenmaps",
    "pixel_control",
    "approximate_policy_iteration",
    "utility_centroids",
    "sample_centroids",
    "motion_centroids",
)

# Named tables, each a list of rows with the same keys.
Results: TypeAlias = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True, kw_only=True)
class Steps:
    """A long experiment. The runner loops, logs, checkpoints and resumes it.

    Attributes:
        count: config -> the number of steps.
        init: (config, inputs) -> the state: a pytree of fixed shapes that holds all that changes.
        step: (config, inputs, state) -> the next state, and a dict of metrics. A metric that is
            not finite ends the run as diverged.
        finish: (config, inputs, state, folder) -> the results. It may be called again after a kill.
        connect: (config, inputs) -> a context whose value stands for the inputs in the three above.
            It is entered on the machine that runs the job, before any folder is made, to open what
            cannot be saved, such as a simulator.
        budget: a key that `--resume` may raise. No step may depend on it.
        traced: if `init` and `step` are pure JAX functions, the keys that they can take as traced
            scalars. Runs that differ only in those are one `vmap`.
    """

    count: Callable[[Any], int]
    init: Callable[[Any, Any], Any]
    step: Callable[[Any, Any, Any], tuple[Any, dict[str, Any]]]
    finish: Callable[[Any, Any, Any, RunFolder], Results]
    connect: Callable[[Any, Any], AbstractContextManager[Any]] | None = None
    budget: str | None = None
    traced: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """What an experiment's module defines.

    Attributes:
        prepare: reads and checks the inputs before any folder is made, so that bad input leaves
            nothing behind. It makes no JAX array, since a sweep's driver must leave the GPUs alone,
            and what it returns must not depend on a traced key.
        run: `Steps`, or a function (config, inputs, folder, advance) -> the results.
    """

    name: str
    description: str
    schema: type[Config]
    prepare: Callable[[Any], Any]
    run: Steps | Callable[[Any, Any, RunFolder, Advance], Results]

    @property
    def budget(self) -> str | None:
        return self.run.budget if isinstance(self.run, Steps) else None

    @property
    def traced(self) -> tuple[str, ...]:
        return self.run.traced if isinstance(self.run, Steps) else ()

    def connect(self, config: Config, inputs: Any) -> AbstractContextManager[Any]:
        connect = self.run.connect if isinstance(self.run, Steps) else None
        return connect(config, inputs) if connect else nullcontext(inputs)

    def configure(self, overrides: Sequence[str]) -> Config:
        return configuration.load(self.name, self.schema, overrides)

    def program(self, config: Config) -> str:
        """Equal for configs that differ only in traced keys."""
        static = (field.name for field in fields(config) if field.name not in self.traced)
        return repr([getattr(config, key) for key in static])


def find(name: str) -> Experiment:
    """Only the experiment that is asked for is imported, since some take seconds."""
    require_choice("experiment", name, NAMES)
    module = import_module(f"mm_jax.experiments.{name}")
    return Experiment(
        name=name,
        description=str(module.__doc__).splitlines()[0],
        schema=module.Settings,
        prepare=module.prepare,
        run=module.run,
    )
