"""Files that appear whole or not at all."""

import csv
import io
import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mm_jax.io.errors import InputError
from mm_jax.io.numerals import is_plain_number

PARTIAL = ".partial"


def check_output(path: Path, inputs: Iterable[Path] = (), *, flag: str = "--out") -> None:
    """Refuse, before any work is done, a path that cannot be written or that is also an input."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InputError(f"{path}: this is a folder. Give {flag} the name of a file.")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(f"{path}: its folder is missing or read-only. Make it, or change {flag}.")
    for source in inputs:
        with suppress(OSError):
            if path.samefile(source):
                raise InputError(f"{path}: this is also an input. Choose another {flag}.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, and rename only on success."""
    target = path.resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/null, must be written to and not replaced.
            with path.open("wb") as file:
                yield file
            return
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Change --out.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def plain(value: Any) -> Any:
    """A value as `strict_json` writes it."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "dtype"):
        return plain(np.asarray(value).tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def strict_json(value: Any, *, indent: int | None = None) -> str:
    """JSON with arrays as lists, and with null for any number that is not finite."""
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def _cell(value: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    return value if is_plain_number(value) else f"'{value}"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in [header, *rows])
    write_text(path, text.getvalue())
