"""From Hydra's YAML and a user's KEY=VALUE pairs to a frozen dataclass."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import cache, reduce
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Any, get_type_hints

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import mm_jax
from mm_jax.io import InputError
from mm_jax.io.errors import require_choice, require_range, require_seed
from mm_jax.io.writing import plain


@dataclass(frozen=True, kw_only=True)
class Config:
    """The keys that every experiment has."""

    seed: int
    preset: str

    def __post_init__(self) -> None:
        require_seed(self.seed)


def config_folder() -> Path:
    """The copy inside an installed wheel, or else the checkout's own."""
    package = Path(mm_jax.__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def require_list(name: str, values: list[Any], allowed: Iterable[str] | range) -> None:
    """Refuse a list that is empty, repeats itself, or has an unknown name or number."""
    for value in values:
        if isinstance(allowed, range) and isinstance(value, int):
            require_range(name, value, allowed[0], allowed[-1])
        else:
            require_choice(f"entry of {name}", str(value), map(str, islice(allowed, 20)))
    if not values or len(set(values)) < len(values):
        raise InputError(f"{name} must list one entry or more, each once, not {values}.")


def _entries(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{key}.")


@cache
def _compose(name: str, *overrides: str) -> Any:
    with initialize_config_dir(str(config_folder()), version_base="1.3"):
        return OmegaConf.to_container(compose(name, list(overrides)))


def swept_by_preset(name: str, preset: str) -> dict[str, str]:
    """The values that a preset lists for a sweep, under Hydra's `hydra.sweeper.params`."""
    if preset not in _presets(name):
        return {}
    with initialize_config_dir(str(config_folder()), version_base="1.3"):
        composed = compose(name, [f"preset={preset}"], return_hydra_config=True)
    return dict(composed.hydra.sweeper.params or {})


def _presets(name: str) -> list[str]:
    own = {path.stem for path in (config_folder() / name).glob("*.yaml")}
    return sorted(own | {"default", "smoke", "thesis"})


def _refusal(where: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0].rstrip(".")
    return InputError(f"{where}: {cause}. See the keys and their values with --show-config.")


@cache
def parse_override(override: str) -> Override:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise _refusal(override, error) from None


def path_keys(schema: type[Config]) -> list[str]:
    """A path is taken as it stands, since Hydra would read its commas, spaces and ${...}."""
    return [key for key, kind in get_type_hints(schema).items() if kind == Path | None]


@cache
def _checker(schema: Any) -> tuple[dict[str, Any], Any]:
    node = OmegaConf.structured(schema)
    OmegaConf.set_readonly(node, False)
    return get_type_hints(schema), node


def _build(schema: Any, values: Any, prefix: str = "") -> Any:
    """Check types a level at a time, since OmegaConf cannot merge into nested frozen classes."""
    if not isinstance(values, dict):
        raise InputError(f"{prefix[:-1]} is a group of keys. Set one, as in {prefix}KEY=VALUE.")
    (hints, checked), fields = _checker(schema), {}
    for key, value in values.items():
        require_choice("key", f"{prefix}{key}", [prefix + name for name in hints])
        if is_dataclass(hints[key]):
            fields[key] = _build(hints[key], value, f"{prefix}{key}.")
            continue
        try:
            checked[key] = value
            node = checked[key]
            fields[key] = OmegaConf.to_object(node) if OmegaConf.is_config(node) else node
        except OmegaConfBaseException as error:
            raise _refusal(prefix + key, error) from None
    return schema(**fields)


def _values(name: str, overrides: list[str]) -> Any:
    """Hydra takes a tenth of a second, so the numbers that a sweep runs through go round it."""
    numbers, overrides = {}, list(overrides)
    for override in overrides[::-1]:
        parsed = parse_override(override)
        key = parsed.key_or_group
        if parsed.is_sweep_override():
            given = override.lstrip("+")
            raise InputError(f"{given} gives several values. Add --multirun to run them all.")
        others = (parse_override(each).key_or_group for each in overrides if each != override)
        is_alone = not any(f"{key}.".startswith(f"{other}.") for other in others)
        if isinstance(parsed.value(), int | float) and is_alone and not override.startswith("+"):
            numbers[key] = parsed.value()
            overrides.remove(override)
    values = deepcopy(_compose(name, *overrides))
    for key, number in numbers.items():
        *groups, last = key.split(".")
        reduce(getitem, groups, values)[last] = number
    if "${" in repr(values):
        return OmegaConf.to_container(OmegaConf.create(values), resolve=True)
    return values


def load(name: str, schema: type[Config], overrides: Sequence[str]) -> Any:
    """Compose an experiment's config, refusing unknown keys and values of the wrong type.

    A key whose default is {} is a table. Its entries need no +, and a new one replaces the old.
    """
    defaults, paths = dict(_entries(_compose(name))), path_keys(schema)
    tables = [key for key, value in defaults.items() if value == {}]
    literal, parsed = {}, []
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not a setting. Write KEY=VALUE, such as seed=1.")
        if key in tables:
            parsed += [f"~{key}", f"+{override}"]
            continue
        if key.rpartition(".")[0] in tables:
            parsed.append(f"++{override}")
            continue
        if not key.startswith("+"):
            require_choice("key", key, defaults)
        if key == "preset":
            require_choice("preset", value, _presets(name))
        if key in paths:
            literal[key] = Path(os.path.expanduser(value))  # noqa: PTH111 (it never raises)
        else:
            parsed.append(override)
    try:
        values = _values(name, parsed)
    except (HydraException, OmegaConfBaseException) as error:
        raise _refusal(" ".join(parsed), error) from None
    return replace(_build(schema, values), **literal)


def as_values(config: Config) -> dict[str, Any]:
    """A config as its run folder holds it."""
    return plain(asdict(config))
