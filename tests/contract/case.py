from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np


class Case(NamedTuple):
    """`function(*arguments)`. Floating arguments are differentiated, unless a reason is given."""

    function: Callable
    arguments: tuple
    no_gradient: str | None = None


def drawn(function, *arguments):
    def call(seed, *arguments):
        return function(jax.random.key(seed), *arguments)

    return Case(call, (np.array(0, np.int32), *arguments), "a sampler")
