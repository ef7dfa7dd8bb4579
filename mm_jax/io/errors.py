"""The error for faults that a user can mend."""

from pathlib import Path


class InputError(ValueError):
    """A file or an option cannot be used. The message gives the place, the cause and the remedy."""


def place(path: Path | str, line: int | None = None) -> str:
    """How messages name a file, or a line of one."""
    return str(path) if line is None else f"{path}, line {line}"


def quoted(text: str, limit: int = 40) -> str:
    """A user's text for a message: cut short, with control characters escaped."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def require_range(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{name} must be from {low:,} to {high:,}, not {value}.")
