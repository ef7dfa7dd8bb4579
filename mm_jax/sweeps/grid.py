"""From KEY=A,B,C to a checked config for each combination."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

from mm_jax.experiments.catalogue import Experiment
from mm_jax.experiments.configuration import Config, parse_override, path_keys, swept_by_preset
from mm_jax.io import InputError

MAX_JOBS = 10_000


class Grid(NamedTuple):
    """The keys with several values, and the configs, in which the last key changes fastest."""

    keys: list[str]
    configs: list[Config]


def _choices(experiment: Experiment, override: str) -> list[str]:
    key, equals, value = override.partition("=")
    values: list[str] = []
    if key in path_keys(experiment.schema):
        # A comma may be part of a file's name.
        values = [value] if os.path.exists(os.path.expanduser(value)) else value.split(",")  # noqa: PTH110, PTH111
    elif not equals or not (parsed := parse_override(override)).is_sweep_override():
        return [override]
    elif parsed.is_choice_sweep() or parsed.is_range_sweep():
        with suppress(ValueError, ArithmeticError):  # such as a range with a step of 0
            values = list(islice(parsed.sweep_string_iterator(), MAX_JOBS + 1))
    if not values:
        raise InputError(f"{override} lists no values. Write {key}=1,2,3 or '{key}=range(1,4)'.")
    return [f"{key}={value}" for value in values]


def _with_preset(experiment: Experiment, overrides: Sequence[str]) -> list[str]:
    """A preset may be a whole sweep. A key that the user gives replaces the preset's values."""
    given = dict(override.partition("=")[::2] for override in overrides)
    swept = swept_by_preset(experiment.name, given["preset"]) if "preset" in given else {}
    return [*(f"{key}={values}" for key, values in swept.items() if key not in given), *overrides]


def expand(experiment: Experiment, overrides: Sequence[str]) -> Grid:
    """Every job's config and inputs are checked here, before any job starts."""
    choices = [_choices(experiment, override) for override in _with_preset(experiment, overrides)]
    if math.prod(map(len, choices)) > MAX_JOBS:
        raise InputError(f"The sweep has more than the limit of {MAX_JOBS:,} jobs. Split it.")
    configs, seen, prepared = [], set(), set()
    for combination in product(*choices):
        swept = " ".join(one for one, each in zip(combination, choices, strict=True) if each[1:])
        try:
            config = experiment.configure(combination)
            if (program := experiment.program(config)) not in prepared:
                experiment.prepare(config)
                prepared.add(program)
        except InputError as error:
            raise InputError(f"With {swept}: {error}" if swept else str(error)) from None
        if repr(config) in seen:
            raise InputError(f"{swept} repeats a job. Give each key once, and each value once.")
        seen.add(repr(config))
        configs.append(config)
    return Grid([each[0].partition("=")[0].lstrip("+") for each in choices if each[1:]], configs)
