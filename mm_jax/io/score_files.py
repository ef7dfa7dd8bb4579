"""Tables of evaluation returns, as a curve for each training run."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mm_jax.io.delimited import find_column
from mm_jax.io.errors import InputError, lookalikes, quoted
from mm_jax.io.number_tables import NumberTable, read_number_table
from mm_jax.io.numerals import is_plain_number

# In order of preference. Beside a "frame", a "step" is the agent's and not the simulator's.
USUAL_NAMES = {
    "agent": "agent algorithm algo method agent_name",
    "task": "task env environment game task_name env_name env_id",
    "seed": "seed training_seed random_seed run run_id trial",
    "step": "simulator_steps environment_steps env_steps env_step frame frames total_timesteps "
    "timesteps timestep global_step step steps",
    "score": "evaluation_return eval_return eval_episode_return eval_episode_reward eval_reward "
    "episode_return episode_reward mean_return mean_reward return returns reward score value",
}
# A run without a seed has this and its place instead.
UNSEEDED = "unknown, at "
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([., ]\d{3})+")


@dataclass(frozen=True, kw_only=True)
class ScoreColumns:
    """Each is a name, a number from 1, "none", or None to look for the usual names."""

    agent: str | None = None
    task: str | None = None
    seed: str | None = None
    step: str | None = None
    score: str | None = None


class Curve(NamedTuple):
    """One training run. `steps` rise strictly, or are None for a single score without a step."""

    agent: str
    task: str
    seed: str
    source: Path
    steps: np.ndarray | None
    returns: np.ndarray
    named_after_file: bool = False


def mean_by_step(steps: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Several returns at one step are episodes of one run, and not more runs."""
    steps, index, counts = np.unique(steps, return_inverse=True, return_counts=True)
    return steps, np.bincount(index, returns) / counts


def _plain_name(name: str) -> str:
    """The same for "Episode Reward", "episodeReward" and "episode_reward (mean)"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*[)\]]", "", name))
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _find(table: NumberTable, role: str, wanted: str | None) -> int | None:
    if wanted is not None:
        absent = wanted == "none"
        return None if absent else find_column(table.path, wanted, table.header, len(table.columns))
    names = [_plain_name(name) for name in table.header or []]
    for usual in USUAL_NAMES[role].split():
        if names.count(usual) > 1:
            raise InputError(
                f"{table.path}: several columns are called {usual!r}. "
                f"Give --{role}-column a number."
            )
        if usual in names:
            return names.index(usual)
    return None


def _labels(table: NumberTable, column: int) -> list[str]:
    cells = [" ".join(str(cell).split()) for cell in table.cells(column)]
    if "" in cells:
        where = table.where(cells.index(""))
        raise InputError(f"{where}: column {table.name(column)} is empty. Fill it in on every row.")
    return cells


def _seeds(table: NumberTable, column: int) -> list[str]:
    """A spreadsheet's 1.0 and 01 are seed 1."""
    cells = _labels(table, column)
    same = {
        cell: re.sub(r"^0+(?=\d)|[.,]0*$", "", cell)
        if is_plain_number(cell.replace(",", "."))
        else cell
        for cell in set(cells)
    }
    return [same[cell] for cell in cells]


def _tasks(table: NumberTable, column: int | None, chosen: bool) -> list[str]:
    if column is None:
        return ["all"] * len(table.columns[0])
    tasks, names = _labels(table, column), [_plain_name(name) for name in table.header or []]
    domains = [index for index, name in enumerate(names) if name in ("domain", "domain_name")]
    if chosen or not domains:
        return tasks
    # The control suite has both cheetah's "run" and walker's.
    pairs = zip(_labels(table, domains[0]), tasks, strict=True)
    return [task if task.startswith(domain) else f"{domain}_{task}" for domain, task in pairs]


def _evaluated(table: NumberTable, score: int) -> NumberTable:
    """A training log leaves the return empty between evaluations."""
    kept = [row for row, cell in enumerate(table.cells(score)) if cell != ""]
    if not kept or table.lines is None or len(kept) == len(table.lines):
        return table
    columns = [[cells[row] for row in kept] for cells in table.columns]
    note = f"Warning: skipped {len(table.lines) - len(kept):,} rows with no {table.name(score)}."
    lines = [table.lines[row] for row in kept]
    return replace(table, columns=columns, lines=lines, notes=[*table.notes, note])


def _steps(table: NumberTable, column: int) -> np.ndarray:
    """50.000 may be fifty or fifty thousand, unless a cell such as 1000.000 settles it."""
    cells = [str(cell) for cell in table.cells(column)]
    unclear = np.array([bool(_THOUSANDS.fullmatch(cell)) for cell in cells])
    if not unclear.any() or any(re.fullmatch(r"\d{4,}[.,]\d+", cell) for cell in cells):
        steps = table.numbers([column])[:, 0]
        if not (unclear := (steps < 0) | (steps % 1 != 0)).any():
            return steps
    row = int(unclear.argmax())
    raise InputError(
        f"{table.where(row)}: {quoted(cells[row])} is not plainly a whole number of steps. "
        "Write it in digits alone, or give another --step-column."
    )


def read_scores(
    path: Path, columns: ScoreColumns, *, name: str | None = None
) -> tuple[list[Curve], list[str]]:
    """The runs in a file, and notes on how it was understood. `name` is that of their agent."""
    table = read_number_table(path)
    found = {role: _find(table, role, wanted) for role, wanted in vars(columns).items()}
    agent, task, seed, step, score = found.values()
    if score is None:
        names = f"among {table.header[:12]}" if table.header else "and no header"
        raise InputError(f"{path}: no column of returns {names}. Name it with --score-column.")
    if step is not None:
        table = _evaluated(table, score)
    returns = table.numbers([score])[:, 0]
    count = len(returns)
    steps = np.zeros(count) if step is None else _steps(table, step)

    used = ", ".join(f"{role} {table.name(at)}" for role, at in found.items() if at is not None)
    notes = [f"Columns: {used}.", *table.notes]
    if seed is not None:
        seeds = _seeds(table, seed)
    elif step is not None:
        seeds = [f"{UNSEEDED}{path}"] * count
    else:
        seeds = [f"{UNSEEDED}{table.where(row)}" for row in range(count)]
        notes.append(
            "Warning: with no seed column, each row counts as an independent training run. If "
            "rows are episodes, the intervals are too narrow: give --seed-column."
        )
    unnamed, stem = (
        agent is None and not name,
        re.sub(r"(?i)(\.(csv|tsv|txt))?(\.gz)?$", "", path.name),
    )
    agents = [name or stem] * count if name or agent is None else _labels(table, agent)
    tasks, rows = _tasks(table, task, bool(columns.task)), defaultdict(list)
    for group in lookalikes(agents) + lookalikes(tasks):
        notes.append(f"Warning: {group} are kept apart. If they are one, respell it.")
    for row, run in enumerate(zip(agents, tasks, seeds, strict=True)):
        rows[run].append(row)

    curves = []
    for run, own in rows.items():
        own_steps, means = mean_by_step(steps[own], returns[own])
        curves.append(Curve(*run, path, None if step is None else own_steps, means, unnamed))
    if sum(len(curve.returns) for curve in curves) < count:
        missing = [f"--{role}-column" for role, at in found.items() if at is None]
        notes.append(
            "Warning: rows that share their run and step were averaged, as episodes of one run."
            + (f" If they are not, give {' or '.join(missing)}." if missing else "")
        )
    return curves, notes
