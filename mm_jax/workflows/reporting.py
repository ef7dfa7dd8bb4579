"""From files and folders to a report: as scores where there are returns, and else as tables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mm_jax.io import InputError
from mm_jax.io.errors import require_choice
from mm_jax.io.score_files import Curve, ScoreColumns, mean_by_step, read_scores
from mm_jax.reports.documents import Report, some_of
from mm_jax.reports.sweep_plots import is_number
from mm_jax.reports.terminal import say
from mm_jax.workflows.finished_runs import Run, find_sources, settings_text, telling_keys
from mm_jax.workflows.score_reports import ScoreOptions, add_scores
from mm_jax.workflows.sweep_tables import add_experiment

# What an experiment logs in order to be reported on as an agent.
RETURN, STEPS = "evaluation_return", "simulator_steps"


def _run_curves(runs: list[Run], columns: ScoreColumns) -> list[Curve]:
    """One experiment's curves, if it logs returns. Other keys that differ make other agents."""
    score = columns.score or RETURN
    if not any(score in row for row in runs[0].folder.metrics()):
        return []
    agent, task = columns.agent or "agent", columns.task or "task"
    for key in {columns.agent, columns.task} - {None, "none"}:
        require_choice(f"key of {runs[0].experiment}", str(key), runs[0].config)
    keys, curves = telling_keys(runs, [agent, task]), []
    for run in runs:
        rows = [row for row in run.folder.metrics() if score in row]
        step = columns.step or (STEPS if rows and STEPS in rows[0] else "step")
        pairs: Any = [(row.get(step), row[score]) for row in rows]
        if not pairs or not all(is_number(x) and np.isfinite(x) for pair in pairs for x in pair):
            raise InputError(
                f"{run.folder.path}: its metrics lack a number for {score} or {step}. Leave it "
                "out, or give another --score-column or --step-column."
            )
        others = settings_text({key: run.config.get(key) for key in keys})
        name = f"{run.config.get(agent, run.experiment)} {others}".strip()
        labels = name, str(run.config.get(task, "all")), str(run.config.get("seed"))
        curves.append(Curve(*labels, run.folder.path, *mean_by_step(*np.array(pairs, float).T)))
    return curves


def _merged(curves: list[Curve], warnings: list[str]) -> list[Curve]:
    """One curve for each agent, task and seed, which several files may share in time or repeat."""
    runs: dict[Any, Curve] = {}
    shared = set()
    for curve in curves:
        if (old := runs.setdefault(curve[:3], curve)) is curve:
            continue
        clash = InputError(
            f"{old.source} and {curve.source} give different returns for {curve.agent} on "
            f"{curve.task} with seed {curve.seed}. Change an agent or a seed, or drop one."
        )
        shared.add(str(curve.source))
        if old.steps is None or curve.steps is None:
            if not np.array_equal(old.returns, curve.returns):
                raise clash
            continue
        _, mine, theirs = np.intersect1d(old.steps, curve.steps, return_indices=True)
        if not np.array_equal(old.returns[mine], curve.returns[theirs]):
            raise clash
        steps, returns = mean_by_step(
            np.r_[old.steps, curve.steps], np.r_[old.returns, curve.returns]
        )
        runs[curve[:3]] = old._replace(steps=steps, returns=returns)
    if shared:
        warnings.append(
            f"Runs in {some_of(sorted(shared))} are also in other files, and count once."
        )
    return list(runs.values())


def _file_curves(files: list[Path], columns: ScoreColumns, warnings: list[str]) -> list[Curve]:
    curves, noted = [], defaultdict(list)
    for path in files:
        found, notes = read_scores(path, columns)
        curves += found
        for note in notes:
            noted[note].append(str(path))
    for note, paths in noted.items():
        text = f"{some_of(paths, 2)}: {note.removeprefix('Warning: ')}"
        (warnings.append if note.startswith("Warning: ") else say)(text)
    return curves


def build_report(
    paths: Sequence[Path],
    columns: ScoreColumns,
    tasks: Sequence[str],
    options: ScoreOptions,
    out: Path | None,
) -> Report:
    report = Report()
    runs, files = find_sources(paths, report.warnings)
    curves = _file_curves(files, columns, report.warnings)
    for name in dict.fromkeys(run.experiment for run in runs):
        own = [run for run in runs if run.experiment == name]
        if found := _run_curves(own, columns):
            curves += found
        else:
            add_experiment(report, own, options.confidence, out)
    if curves:
        for task in tasks:
            require_choice("task", task, sorted({curve.task for curve in curves}))
        chosen = [curve for curve in curves if not tasks or curve.task in tasks]
        add_scores(report, _merged(chosen, report.warnings), options, out)
    elif columns.score or options.at is not None or tasks:
        names = sorted({name for row in runs[0].folder.metrics() for name in row})
        raise InputError(
            f"{runs[0].folder.path}: logs no {columns.score or RETURN}. Give --score-column one of "
            f"{some_of(names, 12)}, or leave out the options for scores."
        )
    report.data["warnings"] = report.warnings
    return report
