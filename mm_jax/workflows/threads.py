"""Independent fits, two at a time, so that one compiles or packs its data while the other runs."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event, Lock
from typing import Any, TypeVar

import jax

from mm_jax.reports.terminal import Advance

Job = TypeVar("Job")
Result = TypeVar("Result")


_running = Lock()


def alone(function: Any, *arguments: Any, **options: Any) -> Callable[..., Any]:
    """Compile a jitted function for such arguments, to run when no other thread is running one.

    On a CPU, jaxlib's batched LAPACK calls wait for the thread pool from inside it, so two of them
    at once can deadlock a machine with two cores.
    """
    program = function.lower(*arguments, **options).compile()

    def run(*arguments: Any, **options: Any) -> Any:
        with _running:
            return jax.block_until_ready(program(*arguments, **options))

    return run


def side_by_side(
    function: Callable[[Job, Advance], Result], jobs: Sequence[Job], advance: Advance
) -> Generator[Result]:
    """Each job's result, in order. An error or Ctrl-C stops the others when they next report."""
    stopped, lock = Event(), Lock()
    # JAX's context managers reach only the thread that enters them.
    x64 = jax.config.read("jax_enable_x64")

    def report(fraction: float) -> None:
        if stopped.is_set():
            raise CancelledError
        with lock:
            advance(fraction / len(jobs))

    def work(job: Job) -> Result:
        with jax.enable_x64(x64):
            return function(job, report)

    with ThreadPoolExecutor(2) as pool:
        try:
            yield from pool.map(work, jobs)
        finally:
            stopped.set()
