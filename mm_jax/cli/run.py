"""`mm-jax run`."""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from mm_jax.cli.options import Json, with_groups
from mm_jax.io.errors import InputError, require_range
from mm_jax.io.extras import require_extra
from mm_jax.reports.terminal import say
from mm_jax.workflows.signals import Terminated, unwinding_on_sigterm


@dataclass(frozen=True, kw_only=True)
class LaunchFlags:
    """Where and how the jobs of a sweep run."""

    launcher: Annotated[
        Literal["local", "ray", "slurm", "submitit-local"] | None,
        Option(help="submitit-local rehearses Slurm's jobs on this machine. [default: local]"),
    ] = None
    workers: Annotated[
        int | None, Option(help="The most processes at once. [default: one for each GPU or core]")
    ] = None
    vmap: Annotated[
        int | None,
        Option(help="The most jobs of a pure experiment that share a process. [default: 256]"),
    ] = None
    gpus: Annotated[
        float | None,
        Option(help="For each process; 0.5 shares one. [default: 1 if any; on Slurm, none]"),
    ] = None
    cpus: Annotated[int | None, Option(help="Ray, Slurm: cores for each process.")] = None
    memory: Annotated[float | None, Option(help="Ray, Slurm: gigabytes for each process.")] = None
    address: Annotated[
        str | None, Option(help="Ray: a cluster's HOST:PORT, or auto. [default: start one here]")
    ] = None
    partition: Annotated[str | None, Option(help="Slurm: the partition.")] = None
    account: Annotated[str | None, Option(help="Slurm: the account.")] = None
    time: Annotated[
        str | None, Option(help="Slurm: the limit, at which a job requeues. [default: 4:00:00]")
    ] = None
    sbatch: Annotated[
        list[str] | None, Option(help="Slurm: another option, such as qos=high. Repeatable.")
    ] = None
    detach: Annotated[bool, Option("--detach", help="Slurm: submit, and do not wait.")] = False


@with_groups
def run(
    experiment: Annotated[str | None, Argument(help="Leave it out to list them.")] = None,
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as seed=1 or preset=smoke.")
    ] = None,
    *,
    out: Annotated[
        Path | None, Option(help="A new folder. [default: runs/EXPERIMENT/DATE-TIME]")
    ] = None,
    multirun: Annotated[
        bool, Option("--multirun", "-m", help="Run every combination of KEY=A,B,C.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Continue --out, or else the latest folder that fits.")
    ] = False,
    show_config: Annotated[
        bool, Option("--show-config", help="Print the resolved config instead of running.")
    ] = False,
    checkpoint_seconds: Annotated[float, Option(help="The time between checkpoints.")] = 300,
    keep_checkpoints: Annotated[int, Option(help="How many of the latest to keep.")] = 2,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Also log to each run's tensorboard/ folder.")
    ] = False,
    launch: LaunchFlags,
    json: Json = False,
) -> None:
    """Run an experiment, or a sweep of it, into a folder of metrics, figures and models.

    Example: mm-jax run hqmm_synthetic seed=1 preset=smoke --out runs/first

    Example: mm-jax run hqmm_training --multirun states=2,4 seed=0,1,2 --out runs/sweep --resume
    """
    # Hydra and matplotlib take a second to import, which the other commands need not wait for.
    from mm_jax.cli import running
    from mm_jax.experiments import catalogue
    from mm_jax.experiments.runner import RunOptions
    from mm_jax.sweeps.grid import Grid, expand
    from mm_jax.sweeps.launching import LaunchOptions

    if experiment is None:
        running.list_experiments(json)
        return
    chosen, launching = catalogue.find(experiment), LaunchOptions(**vars(launch))
    if launching.given and not multirun:
        raise InputError(f"--{launching.given[0]} needs --multirun, even for a single job.")
    require_range("--checkpoint-seconds", checkpoint_seconds, 0, 10**9)
    require_range("--keep-checkpoints", keep_checkpoints, 1, 10**6)
    if tensorboard:
        require_extra("tensorboard", "--tensorboard")
    overrides = overrides or []
    grid = expand(chosen, overrides) if multirun else Grid([], [chosen.configure(overrides)])
    if show_config:
        running.show_configs(grid, multirun, json)
        return
    options = RunOptions(
        resume=resume,
        checkpoint_seconds=checkpoint_seconds,
        keep_checkpoints=keep_checkpoints,
        tensorboard=tensorboard,
    )
    folder = out or running.default_folder(chosen, grid, multirun, resume)
    try:
        with unwinding_on_sigterm():
            if multirun:
                running.sweep(chosen, grid, folder, options, launching, json)
            else:
                running.single(chosen, grid.configs[0], folder, options, json)
    except KeyboardInterrupt as stop:
        say(f"Stopped. To go on, repeat the command with: --resume --out {folder}")
        raise Exit(
            128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
        ) from None
