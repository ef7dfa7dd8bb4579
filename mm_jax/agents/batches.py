"""From frames, as the replay holds them, to observations, which may be shifted at random."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mm_jax.agents.losses import Transitions


class Windows(NamedTuple):
    """Transitions whose two observations share their frames: [batch, stack + 1, a flat frame]."""

    frames: Any
    actions: Any
    rewards: Any
    terminated: Any


def random_shift(key: Array, pictures: Array, pixels: int) -> Array:
    """Move each of [batch, height, width, channel] by up to so many pixels, repeating its edge.

    References:
        Kostrikov, Yarats and Fergus, Image augmentation is all you need, 2021.
    """
    padded = jnp.pad(pictures, ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0)), mode="edge")
    corners = jax.random.randint(key, (len(pictures), 3), 0, 2 * pixels + 1).at[:, 2].set(0)
    return jax.vmap(lambda one, corner: lax.dynamic_slice(one, corner, pictures.shape[1:]))(
        padded, corners
    )


def as_transitions(key: Array, windows: Windows, shape: tuple[int, ...], shift: int) -> Transitions:
    """`shape` is that of one observation. States are not shifted."""
    size, count = windows.frames.shape[:2]
    frames = [windows.frames[:, index].reshape(size, *shape[:-1], -1) for index in range(count)]
    both = [jnp.concatenate(stack, axis=-1) for stack in (frames[:-1], frames[1:])]
    if shift and len(shape) == 3:
        keys = jax.random.split(key)
        both = [random_shift(key, each, shift) for key, each in zip(keys, both, strict=True)]
    return Transitions(both[0], windows.actions, windows.rewards, windows.terminated, both[1])
