"""The tree of commands, and what surrounds each of them."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import jax
import typer

import mm_jax
from mm_jax.cli import herd, run, sequence_inference, sequence_training
from mm_jax.io import InputError
from mm_jax.reports.terminal import say

app = typer.Typer(
    help="Metric-informed machine learning in JAX.",
    epilog="Example: mm-jax run hqmm_synthetic",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
sequences = typer.Typer(
    help="Learn hidden quantum Markov models and HMMs from files of sequences.",
    epilog="Example: mm-jax sequences fit exons.fasta introns.fasta --out model.npz",
    no_args_is_help=True,
)
sequences.command()(sequence_training.fit)
sequences.command()(sequence_inference.score)
sequences.command()(sequence_inference.classify)
sequences.command()(sequence_inference.sample)
sequences.command()(sequence_training.evaluate)
app.add_typer(sequences, name="sequences")
app.command()(herd.herd)
app.command()(run.run)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mm-jax {mm_jax.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _keep_compiled_programs() -> None:
    """Switch on JAX's compilation cache, in a private folder: whoever writes there can run code."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    # Without a writable home folder, the command only compiles afresh.
    with suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mm_jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _quieten_xla() -> None:
    """On some Intel CPUs, XLA logs a false alarm of 4 kB for each program read from the cache.

    Its real failures still raise exceptions. JAX_LOGGING_LEVEL overrules this.
    """
    if "JAX_LOGGING_LEVEL" not in os.environ:
        jax.config.update("jax_logging_level", "CRITICAL")
        # JAX's own warnings, such as that a GPU goes unused, must still be seen.
        for name in "jax", "jaxlib":
            logger = logging.getLogger(name)
            logger.setLevel(logging.NOTSET)
            logger.handlers.clear()


def invoke(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Bad input gives one message and status 2."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            app(arguments, prog_name="mm-jax")
        except InputError as error:
            say(f"Error: {error}")
            sys.exit(2)


def main() -> None:
    """The entry point of `mm-jax`."""
    _keep_compiled_programs()
    _quieten_xla()
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    invoke()
