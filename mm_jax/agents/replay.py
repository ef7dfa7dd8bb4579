"""A ring of frames, each stored once. Unlike the rest of an agent's state, it changes in place."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mm_jax.agents.batches import Windows


class Replay(NamedTuple):
    """A slot holds a flat frame, and the action, reward and termination that led to it.

    `ages` count the agent steps since the episode's first frame, to which nothing led. On an
    accelerator the frames are on the device. The rest is small, and stays with the host's sampler.
    """

    frames: Any
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ages: np.ndarray
    added: int


def slot_bytes(frame: np.ndarray, action_size: int) -> int:
    return frame.nbytes + 4 * action_size + 4 + 1 + 4


def empty_replay(capacity: int, frame: np.ndarray, action_size: int, *, on_device: bool) -> Replay:
    return Replay(
        frames=(jnp if on_device else np).zeros((capacity, frame.size), frame.dtype),
        actions=np.zeros((capacity, action_size), np.float32),
        rewards=np.zeros(capacity, np.float32),
        terminated=np.zeros(capacity, bool),
        ages=np.zeros(capacity, np.int32),
        added=0,
    )


_write = jax.jit(lambda frames, slot, frame: frames.at[slot].set(frame), donate_argnums=0)
_read = jax.jit(lambda frames, slots: frames[slots])


def add(
    replay: Replay,
    frame: np.ndarray,
    action: np.ndarray | None = None,
    reward: float = 0,
    terminated: bool = False,
) -> Replay:
    """Append a frame. Without an action, it starts an episode."""
    frames, slot = replay.frames, replay.added % len(replay.ages)
    if isinstance(frames, np.ndarray):
        frames[slot] = frame.ravel()
    else:
        frames = _write(frames, slot, frame.ravel())
    replay.ages[slot] = 0 if action is None else replay.ages[slot - 1] + 1
    replay.actions[slot] = 0 if action is None else action
    replay.rewards[slot], replay.terminated[slot] = reward, terminated
    return replay._replace(frames=frames, added=replay.added + 1)


def sample(random: np.random.Generator, replay: Replay, size: int, stack: int) -> Windows:
    """Transitions drawn uniformly. As in acting, an episode's first frame fills in for its past.

    The replay must hold a transition, and have room for `stack + 2` frames.
    """
    capacity = len(replay.ages)
    # Once the ring is full, the oldest frames have lost their past.
    oldest = replay.added - capacity + stack if replay.added > capacity else 0
    slots, again = np.zeros(size, np.int32), np.ones(size, bool)
    while again.any():
        slots[again] = random.integers(oldest, replay.added, again.sum()) % capacity
        again = replay.ages[slots] == 0
    back = np.minimum(np.arange(stack, -1, -1, dtype=np.int32), replay.ages[slots, None])
    places = (slots[:, None] - back) % capacity
    on_host = isinstance(replay.frames, np.ndarray)
    frames = replay.frames[places] if on_host else _read(replay.frames, places)
    return Windows(frames, replay.actions[slots], replay.rewards[slots], replay.terminated[slots])
