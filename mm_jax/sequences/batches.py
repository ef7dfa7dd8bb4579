"""Sequences of unequal length in one rectangular array."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, overload

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

PADDING = -1


class Batch(NamedTuple):
    """Rows that each hold one or more sequences, end to end. Make one with `pack` or `as_batch`.

    Attributes:
        symbols: [row, time].
        positions: [row, time]: each symbol's place in its sequence, so that 0 starts a new one, or
            -1 for the padding at the end of a row.

    Example:
        >>> from mm_jax.sequences import pack
        >>> print(pack([[5, 6, 7], [8], [9, 9]]).positions)
        [[0 1 2]
         [0 1 0]]
    """

    symbols: Int[Array, "row time"]
    positions: Int[Array, "row time"]


class ControlledBatch(NamedTuple):
    """A `Batch` with the action taken before each symbol, from `pack` or `as_batch`.

    Example:
        >>> from mm_jax.sequences import pack
        >>> print(pack([[5, 6], [7]], actions=[[0, 1], [2]]).actions)
        [[0 1]
         [2 0]]
    """

    symbols: Int[Array, "row time"]
    positions: Int[Array, "row time"]
    actions: Int[Array, "row time"]


AnyBatch: TypeAlias = Batch | ControlledBatch


def _narrowed(values: Any) -> Array:
    """Wide integers clipped to 32 bits, since a cast could wrap a wild one into the alphabet."""
    values = values if isinstance(values, np.ndarray | np.generic) else jnp.asarray(values)
    if values.dtype.kind in "iu" and not np.can_cast(values.dtype, np.int32):
        values = values.clip(0 if values.dtype.kind == "u" else -2, 2**31 - 1)
    return jnp.asarray(values)


def as_indices(name: str, values: ArrayLike) -> Array:
    """Symbols or actions [..., time] in 32 bits."""
    if isinstance(values, AnyBatch):
        raise TypeError(f"{name} must be an array, not a Batch. Pad the rows, and pass lengths=.")
    values = _narrowed(values)
    if values.ndim == 0 or (values.size and not jnp.issubdtype(values.dtype, jnp.integer)):
        raise ValueError(f"{name} must be integers [..., time], got {jax.typeof(values)}.")
    return values.astype(jnp.int32)


@overload
def as_batch(symbols: ArrayLike, *, lengths: ArrayLike | None = None) -> Batch: ...
@overload
def as_batch(
    symbols: ArrayLike, *, lengths: ArrayLike | None = None, actions: ArrayLike | None
) -> AnyBatch: ...
def as_batch(
    symbols: ArrayLike, *, lengths: ArrayLike | None = None, actions: ArrayLike | None = None
) -> AnyBatch:
    """One sequence in each row, from symbols [..., time] whose entries past `lengths` are ignored.

    Every row costs the full length, where `pack` does not; but this works on traced arrays. With
    `actions` [..., time], which are broadcast to the symbols, the result is a `ControlledBatch`.

    Example:
        >>> import jax.numpy as jnp
        >>> from mm_jax.sequences import as_batch
        >>> print(as_batch(jnp.zeros((2, 3), int), lengths=jnp.array([3, 1])).positions)
        [[ 0  1  2]
         [ 0 -1 -1]]
    """
    symbols = as_indices("symbols", symbols)
    *leading, time = symbols.shape
    if actions is not None:
        actions, batch = as_indices("actions", actions), as_batch(symbols, lengths=lengths)
        if actions.shape[-1] != time:
            raise ValueError(f"{time} symbols need as many actions, got {actions.shape[-1]}.")
        actions = jnp.broadcast_to(actions, symbols.shape)
        return ControlledBatch(*batch, actions.reshape(batch.symbols.shape))
    symbols = symbols.reshape(math.prod(leading), time)
    positions = jnp.broadcast_to(jnp.arange(time, dtype=jnp.int32), symbols.shape)
    if lengths is None:
        return Batch(symbols, positions)
    lengths = _narrowed(lengths)
    chex.assert_type(lengths, int)
    limits = jnp.broadcast_to(lengths, leading).reshape(-1, 1).astype(jnp.int32)
    # A length that the row cannot have spoils the row, as a symbol out of range does.
    wrong = (limits < 0) | (limits > time)
    kept = (positions < limits) | wrong
    return Batch(jnp.where(wrong, -2, symbols), jnp.where(kept, positions, PADDING))


def layout(lengths: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """Where each sequence starts in a flattened batch, and the batch's shape.

    Rows are as long as the longest sequence. Each takes the longest sequences that are left and
    then the shortest, while they fit; so about half of the batch, at worst, is padding.
    """
    order = np.argsort(-lengths, kind="stable")
    sizes = lengths[order].tolist()
    width = max([1, *sizes[:1]])
    starts = [0] * len(sizes)
    low, high, rows = 0, len(sizes) - 1, 0
    while low <= high:
        place, end = rows * width, (rows + 1) * width
        while low <= high and place + sizes[low] <= end:
            starts[low], place, low = place, place + sizes[low], low + 1
        while low <= high and place + sizes[high] <= end:
            starts[high], place, high = place, place + sizes[high], high - 1
        rows += 1
    return np.asarray(starts, np.int64)[np.argsort(order)], (max(rows, 1), width)


@overload
def pack(sequences: Sequence[Any]) -> Batch: ...
@overload
def pack(sequences: Sequence[Any], *, actions: Sequence[Any] | None) -> AnyBatch: ...
def pack(sequences: Sequence[Any], *, actions: Sequence[Any] | None = None) -> AnyBatch:
    """Lay sequences of any lengths end to end, so that short ones cost only their own length.

    This runs on the host, outside `jax.jit`. The order of the sequences is not kept. With
    `actions`, one for each symbol of each sequence, the result is a `ControlledBatch`.

    Example:
        >>> from mm_jax.sequences import pack
        >>> print(pack([[5, 6, 7], [8], [9, 9]]).symbols)
        [[5 6 7]
         [9 9 8]]
    """
    rows = [np.asarray(sequence) for sequence in sequences]
    if actions is not None:
        if [np.shape(row) for row in actions] != [row.shape for row in rows]:
            raise ValueError("Each sequence needs one action for each of its symbols.")
        return ControlledBatch(*pack(rows), pack(actions).symbols)
    starts, shape = layout(np.array([row.size for row in rows], np.int64))
    symbols = np.zeros(math.prod(shape), np.int32)
    positions = np.full(len(symbols), PADDING, np.int32)
    ramp = np.arange(shape[1], dtype=np.int32)
    for index, (start, row) in enumerate(zip(starts.tolist(), rows, strict=True)):
        if row.ndim != 1 or (row.size and row.dtype.kind not in "iu"):
            raise ValueError(f"Sequence {index} is not a vector of integers: {row!r}.")
        narrow = np.can_cast(row.dtype, np.int32)
        symbols[start : start + len(row)] = row if narrow else row.astype(float).clip(-2, 2**31 - 1)
        positions[start : start + len(row)] = ramp[: len(row)]
    return Batch(jnp.asarray(symbols.reshape(shape)), jnp.asarray(positions.reshape(shape)))


def pad_rows(batch: AnyBatch, rows: int) -> AnyBatch:
    """Append empty rows, up to `rows` in all."""
    more = ((0, rows - len(batch.symbols)), (0, 0))
    padded = jax.tree.map(lambda array: jnp.pad(array, more), batch)
    return padded._replace(positions=jnp.pad(batch.positions, more, constant_values=PADDING))


def split_rows(batch: AnyBatch, size: int) -> AnyBatch:
    """Stack the rows in groups of `size`, filling the last group with empty rows."""
    groups = -(-len(batch.symbols) // size)
    padded = pad_rows(batch, groups * size)
    return jax.tree.map(lambda array: array.reshape(groups, size, array.shape[1]), padded)
