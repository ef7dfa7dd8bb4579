"""What the launchers have in common."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass, fields
from typing import TypeAlias

from mm_jax.io import InputError
from mm_jax.io.errors import require_range
from mm_jax.reports.terminal import Advance
from mm_jax.sweeps.worker import Batch

# Each batch as it ends, with what went wrong, if the launcher knows. A launcher is a context
# manager that checks its options, and then gives a `Launch`.
Endings: TypeAlias = Generator[tuple[Batch, str | None]]
Launch: TypeAlias = Callable[[list[Batch], Advance], Endings]

_SLURM = ("slurm", "submitit-local")
_ONLY_FOR = {
    "address": ("ray",),
    **dict.fromkeys(["cpus", "memory"], ("ray", *_SLURM)),
    **dict.fromkeys(["partition", "account", "time", "sbatch", "detach"], _SLURM),
}
_TIME_FORMS: dict[str, list[float]] = {
    r"(\d+)": [1],
    r"(\d+):(\d+)": [1, 1 / 60],
    r"(\d+):(\d+):(\d+)": [60, 1, 1 / 60],
    r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?": [1440, 60, 1, 1 / 60],
}


def minutes(limit: str) -> float:
    """A time limit in any of the forms that sbatch takes."""
    for form, units in _TIME_FORMS.items():
        if len(limit) < 20 and (match := re.fullmatch(form, limit)):
            total = sum(
                int(part or 0) * unit for part, unit in zip(match.groups(), units, strict=True)
            )
            if total:
                return total
    raise InputError(f"--time {limit!r} is not a time limit. Write minutes, H:MM:SS or D-HH:MM:SS.")


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """The options of `mm-jax run --multirun`, whose help describes them."""

    launcher: str | None = None
    workers: int | None = None
    vmap: int | None = None
    gpus: float | None = None
    cpus: int | None = None
    memory: float | None = None
    address: str | None = None
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    sbatch: list[str] | None = None
    detach: bool = False

    @property
    def given(self) -> list[str]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return [name for name, value in values.items() if value is not None and value is not False]

    def check(self) -> None:
        for name, launchers in _ONLY_FOR.items():
            if name in self.given and self.launcher not in launchers:
                raise InputError(f"--{name} needs --launcher {' or '.join(launchers[:2])}.")
        for name in "workers", "vmap", "cpus":
            require_range(f"--{name}", getattr(self, name), 1, 10_000)
        require_range("--memory", self.memory, 0.01, 100_000)
        require_range("--gpus", self.gpus, 0, 64)
        if self.gpus and self.gpus % 1:
            if self.launcher in _SLURM:
                raise InputError("Slurm gives whole GPUs. Give --gpus a whole number.")
            require_range("A share of --gpus", self.gpus, 0.01, 1)
        if self.time is not None:
            minutes(self.time)
        for option in self.sbatch or []:
            if not re.fullmatch(r"[a-z][\w-]*(=.+)?", option):
                raise InputError(f"--sbatch {option!r} is not NAME=VALUE, such as qos=high.")
