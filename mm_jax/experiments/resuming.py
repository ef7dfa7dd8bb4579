"""Which changes of config `--resume` allows."""

import json
from typing import Any

import jax

from mm_jax.experiments.catalogue import Experiment
from mm_jax.experiments.configuration import Config, as_values
from mm_jax.io import InputError
from mm_jax.io.claims import require_vacant
from mm_jax.io.run_folders import RunFolder, flattened
from mm_jax.io.sweep_folders import is_sweep


def changes(old: dict[str, Any], new: dict[str, Any], budget: str | None) -> list[str]:
    """How a config differs from an earlier one, other than by a larger budget."""
    old, new = flattened(old), flattened(new)
    if budget and isinstance(old.get(budget), int | float) and new[budget] > old[budget]:
        old[budget] = new[budget]

    def shown(values: dict[str, Any], key: str) -> str:
        return json.dumps(values[key], ensure_ascii=False) if key in values else "absent"

    return [
        f"{key} was {shown(old, key)} and is now {shown(new, key)}"
        for key in old | new
        if shown(old, key) != shown(new, key)
    ]


def needs_work(experiment: Experiment, config: Config, folder: RunFolder, resume: bool) -> bool:
    """Whether the folder lacks this run's result. Refuses one that belongs to something else."""
    if is_sweep(folder.path):
        raise InputError(f"{folder.path}: holds a sweep. Add --multirun, or choose another --out.")
    if not folder.begun:
        require_vacant(folder.path)
        return True
    if not resume:
        found = (
            "a finished run. Choose"
            if folder.finished
            else "part of a run. Add --resume, or choose"
        )
        raise InputError(f"{folder.path}: holds {found} another --out.")
    old, new = folder.config(), as_values(config)
    if folder.finished:
        x64 = bool(jax.config.read("jax_enable_x64"))
        if folder.summary().get("device", {}).get("x64", x64) != x64:
            raise InputError(
                f"{folder.path}: ran with JAX_ENABLE_X64={int(not x64)}. Put that back."
            )
    if found_changes := changes(old, new, experiment.budget):
        allowed = f"Only {experiment.budget} may grow" if experiment.budget else "No key may change"
        raise InputError(
            f"{folder.path}: cannot be resumed, since {'; '.join(found_changes[:3])}. "
            f"{allowed}. Put that back, or start afresh with another --out."
        )
    return not folder.finished or old != new
