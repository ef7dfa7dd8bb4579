"""Independent fits, two at a time.

XLA compiles a program, and runs a small scan, on one core and without Python's lock. So a second
thread nearly halves the wait for a list of small jobs, and changes no result.
"""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event, Lock
from typing import TypeVar

import jax

from mm_jax.reports.terminal import Advance

Job = TypeVar("Job")
Result = TypeVar("Result")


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
