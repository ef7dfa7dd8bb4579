"""An agent's name says its distance and its objective."""

import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from mm_jax.agents.distances import DISTANCES, Distance
from mm_jax.agents.objectives import BEIGEMAP, ISOMETRIC, Objective
from mm_jax.io.errors import InputError, require_choice

_SUFFIX = "_beigemap"
AGENTS = ("sac", *(name + suffix for name in DISTANCES for suffix in ("", _SUFFIX)))


class Recipe(NamedTuple):
    """Plain SAC has no distance. `family` is the name that both forms of an agent share."""

    name: str
    family: str
    distance: Distance | None
    objective: Objective


def _imported(reference: str) -> Distance:
    """The working folder is searched last, which a console script would not do at all."""
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise InputError(f"{reference!r} names no distance. Write MODULE:FUNCTION, without .py.")
    sys.path.append(str(Path.cwd()))
    try:
        found = getattr(import_module(module), name, None)
    except ImportError as error:
        raise InputError(
            f"{reference}: {error}. Put the module in the working folder, or on PYTHONPATH."
        ) from None
    finally:
        sys.path.remove(str(Path.cwd()))
    if not (isinstance(found, Distance) or callable(found)):
        raise InputError(f"{reference}: {module} has no function or Distance called {name}.")
    return found if isinstance(found, Distance) else Distance(found)


def find_recipe(agent: str) -> Recipe:
    """One of `AGENTS`, or MODULE:FUNCTION with or without the suffix, which imports the module."""
    family = agent.removesuffix(_SUFFIX)
    objective = ISOMETRIC if family == agent else BEIGEMAP
    if ":" in agent:
        return Recipe(agent, family, _imported(family), objective)
    require_choice("agent", agent, AGENTS)
    return Recipe(agent, family, DISTANCES.get(family), objective)
