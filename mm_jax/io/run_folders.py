"""The folder that an experiment leaves."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

import mm_jax
from mm_jax.io.errors import InputError
from mm_jax.io.writing import strict_json, write_text

VERSION = 1


def environment() -> dict[str, Any]:
    """The versions and the device that a result came from."""
    versions = {name: version(name) for name in ("jax", "jaxlib", "numpy", "optax")}
    device = jax.devices()[0]
    return {
        "versions": {"mm_jax": mm_jax.__version__, "python": platform.python_version(), **versions},
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "count": jax.device_count(),
            "x64": bool(jax.config.read("jax_enable_x64")),
        },
    }


class RunFolder:
    """`config.yaml`, `metrics.jsonl`, figures and models; `summary.json` marks a finished run."""

    def __init__(self, path: Path, config: str) -> None:
        """Make the folder, which must be new or empty, and write the resolved config."""
        self.path = path
        try:
            if (path / "summary.json").exists():
                raise InputError(f"{path}: holds a finished run. Choose another --out.")
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise InputError(f"{path}: is not empty. Choose another --out, or remove it.")
            # Creating it exclusively keeps two runs that start together from sharing the folder.
            (path / "metrics.jsonl").touch(exist_ok=False)
        except OSError as error:
            raise InputError(f"{path}: cannot be made ({error.strerror}). Change --out.") from None
        write_text(path / "config.yaml", config)

    def log(self, **metrics: Any) -> None:
        """Append one line to the metrics."""
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(strict_json(metrics) + "\n")

    def finish(self, experiment: str, seed: int, results: Any, seconds: float) -> dict[str, Any]:
        """Write the summary, and return it."""
        summary = {
            "format_version": VERSION,
            "experiment": experiment,
            "seed": seed,
            "results": results,
            "seconds": seconds,
            **environment(),
        }
        write_text(self.path / "summary.json", strict_json(summary, indent=2) + "\n")
        return summary
