"""Copy the evaluations of finished `pixel_control` runs to CSV files that are small enough to keep.

`mm-jax report` reads these as it does the runs. Each file is named after its agent and seed.

    python scripts/keep_scores.py runs/study --out studies/beigemaps/plain
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from mm_jax.io.writing import write_csv
from mm_jax.workflows.finished_runs import Run, find_sources

METRICS = "evaluation_return", "embedding_norm", "embedding_rank"


def cell(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def keep(run: Run, label: str | None, out: Path) -> None:
    agent = run.config["agent"] + (f"_{run.config[label]}" if label else "")
    labels = agent, run.config["task"], run.config["seed"]
    rows = [
        [*labels, row["simulator_steps"], *(cell(row.get(name)) for name in METRICS)]
        for row in run.folder.metrics()
        if "evaluation_return" in row
    ]
    header = "agent", "task", "seed", "simulator_steps", *METRICS
    write_csv(out / f"{agent}_seed_{run.config['seed']}.csv", header, rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="run folders or sweeps, all of one task")
    parser.add_argument("--label", metavar="KEY", help="add this key's value to the agent's name")
    parser.add_argument("--out", type=Path, required=True)
    options, warnings = parser.parse_args(arguments), []
    options.out.mkdir(parents=True, exist_ok=True)
    for run in find_sources(options.runs, warnings)[0]:
        keep(run, options.label, options.out)
    for warning in warnings:
        print(warning)


if __name__ == "__main__":
    main()
