"""From Hydra's YAML and a user's KEY=VALUE pairs to a frozen dataclass."""

import difflib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import mm_jax
from mm_jax.io import InputError
from mm_jax.io.errors import require_range
from mm_jax.io.writing import strict_json


@dataclass(frozen=True, kw_only=True)
class Config:
    """The keys that every experiment has."""

    seed: int
    preset: str

    def __post_init__(self) -> None:
        require_range("seed", self.seed, 0, 2**31 - 1)


def config_folder() -> Path:
    """The copy inside an installed wheel, or else the checkout's own."""
    package = Path(mm_jax.__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def require_choice(name: str, value: str, choices: Iterable[str]) -> None:
    """Refuse an unknown name, and point to the nearest known one."""
    if value not in (choices := list(choices)):
        nearest = difflib.get_close_matches(value, choices, n=1)
        remedy = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(choices)}."
        raise InputError(f"Unknown {name} {value!r}. {remedy}")


def require_list(name: str, values: list[Any], allowed: Iterable[str] | range) -> None:
    """Refuse a list that is empty, repeats itself, or has an unknown name or number."""
    for value in values:
        if isinstance(allowed, range) and isinstance(value, int):
            require_range(name, value, allowed[0], allowed[-1])
        else:
            require_choice(f"entry of {name}", str(value), map(str, islice(allowed, 20)))
    if not values or len(set(values)) < len(values):
        raise InputError(f"{name} must list one entry or more, each once, not {values}.")


def _keys(tree: Any, prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def _compose(name: str, overrides: list[str]) -> Any:
    with initialize_config_dir(str(config_folder()), version_base="1.3"):
        return compose(name, overrides)


def _refusal(where: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0].rstrip(".")
    return InputError(f"{where}: {cause}. See the keys and their values with --show-config.")


def _build(schema: Any, values: Any, prefix: str = "") -> Any:
    """Check types a level at a time, since OmegaConf cannot merge into nested frozen classes."""
    if not isinstance(values, dict):
        raise InputError(f"{prefix[:-1]} is a group of keys. Set one, as in {prefix}KEY=VALUE.")
    hints, checked, fields = get_type_hints(schema), OmegaConf.structured(schema), {}
    OmegaConf.set_readonly(checked, False)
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


def load(name: str, schema: type[Config], overrides: Sequence[str]) -> Any:
    """Compose an experiment's config, refusing unknown keys and values of the wrong type."""
    keys = list(_keys(OmegaConf.to_container(_compose(name, []))))
    paths = [key for key, kind in get_type_hints(schema).items() if kind == Path | None]
    literal, parsed = {}, []
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not a setting. Write KEY=VALUE, such as seed=1.")
        if not key.startswith("+"):
            require_choice("key", key, keys)
        if key == "preset":
            presets = sorted(path.stem for path in (config_folder() / "preset").glob("*.yaml"))
            require_choice("preset", value, presets)
        if key in paths:
            # A path is taken as it stands: Hydra would read its commas, spaces and ${...}.
            literal[key] = Path(os.path.expanduser(value))  # noqa: PTH111 (it never raises)
        else:
            parsed.append(override)
    try:
        values = OmegaConf.to_container(_compose(name, parsed), resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise _refusal(" ".join(parsed), error) from None
    return replace(_build(schema, values), **literal)


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(
        json.loads(strict_json(asdict(config))), sort_keys=False, default_flow_style=None
    )
