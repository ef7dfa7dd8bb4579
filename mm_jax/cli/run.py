"""`mm-jax run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mm_jax.cli.options import Json
from mm_jax.io.writing import strict_json
from mm_jax.reports.terminal import progress_bar, say, table


def run(
    experiment: Annotated[str | None, Argument(help="Leave it out to list them.")] = None,
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as seed=1 or preset=smoke.")
    ] = None,
    *,
    out: Annotated[
        Path | None, Option(help="A new folder. [default: runs/EXPERIMENT/DATE-TIME]")
    ] = None,
    show_config: Annotated[
        bool, Option("--show-config", help="Print the resolved config instead of running.")
    ] = False,
    json: Json = False,
) -> None:
    """Run an experiment into a folder of metrics, figures and models.

    Example: mm-jax run hqmm_synthetic seed=1 preset=smoke --out runs/first
    """
    # Hydra and matplotlib take a second to import, which the other commands need not wait for.
    from mm_jax.experiments import configuration, runner

    if experiment is None:
        listing = {name: each.description for name, each in runner.EXPERIMENTS.items()}
        print(
            strict_json({"experiments": listing})
            if json
            else table(["experiment", ""], listing.items())
        )
        return
    config = runner.configure(experiment, overrides or [])
    if show_config:
        print(strict_json(asdict(config)) if json else configuration.to_yaml(config).rstrip())
        return
    with progress_bar(experiment) as advance:
        folder, summary = runner.execute(experiment, config, out, advance)
    if json:
        print(strict_json({"out": folder, **summary}))
    else:
        tables = [
            table(list(rows[0]), [list(row.values()) for row in rows])
            for rows in summary["results"].values()
            if rows
        ]
        print("\n\n".join(tables))
    say(f"Wrote {folder}")
