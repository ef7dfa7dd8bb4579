"""Finding run folders and files of scores, and telling runs apart by their configs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mm_jax.io import InputError
from mm_jax.io.run_folders import RunFolder, flattened
from mm_jax.io.sweep_folders import is_sweep, job_folder, read_sweep
from mm_jax.io.writing import strict_json
from mm_jax.reports.documents import is_report, some_of

_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


class Run(NamedTuple):
    """`config` has dotted keys, and `swept` names those that its sweep ran through."""

    folder: RunFolder
    experiment: str
    config: dict[str, Any]
    results: dict[str, list[dict[str, Any]]]
    swept: list[str]


def _walk(path: Path, swept: list[str]) -> Iterator[tuple[Path, list[str] | None]]:
    """Run folders with their swept keys, and files with None."""
    folder = RunFolder(path)
    if is_sweep(path):
        sweep = read_sweep(path)
        yield from ((job_folder(path, n), sweep.keys) for n in range(len(sweep.configs)))
    elif folder.finished or (folder.begun and (path / "metrics.jsonl").exists()):
        yield path, swept
    elif not is_report(path):
        for child in sorted(path.iterdir()):
            if child.name.startswith((".", "~$")):
                continue
            # A link is followed unless it leads back to a folder that holds it.
            if child.is_dir() and not any(map(child.samefile, [path, *path.parents])):
                yield from _walk(child, swept)
            elif child.name.casefold().endswith(_TABLES):
                yield child, None


def _read(path: Path, swept: list[str]) -> Run:
    folder = RunFolder(path)
    summary = folder.summary()
    for rows in summary["results"].values():
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise InputError(f"{path / 'summary.json'}: its results are damaged. Copy it again.")
    return Run(folder, summary["experiment"], flattened(folder.config()), summary["results"], swept)


def find_sources(paths: Sequence[Path], warnings: list[str]) -> tuple[list[Run], list[Path]]:
    """The finished runs and the files. One that is reached twice counts once."""
    found: dict[str, tuple[Path, list[str] | None]] = {}
    for path in paths:
        try:
            inside = list(_walk(path, [])) if path.is_dir() else [(path, None)]
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be read ({error.strerror}).") from None
        if not inside:
            raise InputError(
                f"{path}: holds no run folder and no CSV file of scores. Check the path."
            )
        for each in inside:
            found.setdefault(os.path.realpath(each[0]), each)

    runs: dict[str, Run] = {}
    unfinished, repeated = [], []
    for path, swept in found.values():
        if swept is None:
            continue
        if not (folder := RunFolder(path)).finished:
            unfinished.append(f"{path} ({folder.failure()})" if folder.failure() else str(path))
        else:
            run = _read(path, swept)
            if runs.setdefault(repr([run.experiment, run.config]), run) is not run:
                repeated.append(str(path))
    files = [path for path, swept in found.values() if swept is None]
    if not runs and not files:
        raise InputError(f"No run has finished: {some_of(unfinished)}. Wait, or use run --resume.")
    if unfinished:
        warnings.append(f"Left out {len(unfinished)} unfinished or failed: {some_of(unfinished)}.")
    if repeated:
        warnings.append(f"Left out for repeating another's config and seed: {some_of(repeated)}.")
    return list(runs.values()), files


def telling_keys(runs: list[Run], first: Sequence[str] = ()) -> list[str]:
    """Enough keys to tell the configs apart, but for their seeds and the `first` keys.

    A key that follows from earlier ones, as many do from `preset`, is left out.
    """
    every = list(dict.fromkeys(key for run in runs for key in run.config))
    swept = dict.fromkeys(key for run in runs for key in run.swept)
    likely = [
        key for stem in [*swept, "preset"] for key in every if f"{key}.".startswith(f"{stem}.")
    ]

    def groups(keys: list[str]) -> int:
        return len({repr([run.config.get(key) for key in keys]) for run in runs})

    keys = list(first)
    for key in dict.fromkeys(likely + every):
        if key != "seed" and groups([*keys, key]) > groups(keys):
            keys.append(key)
    return keys[len(first) :]


def settings_text(values: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value if isinstance(value, str) else strict_json(value)}"
        for key, value in values.items()
    )
