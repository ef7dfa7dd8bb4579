"""Moving backgrounds, drifting colours and a swaying camera, none of which needs a download.

Each is a function of its seed and the time, so it has no state to save.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mm_jax.simulators.settings import DistractorSettings

_NOISE_CELLS, _SHAPES = 16, 10
# In picture widths, and in radians of phase, for each simulator step.
_TOP_SPEED, _FREQUENCIES = 0.006, (0.005, 0.03)


def _rotation(first: int, second: int, angle: float) -> np.ndarray:
    matrix, (cosine, sine) = np.eye(3), (np.cos(angle), np.sin(angle))
    matrix[np.ix_([first, second], [first, second])] = [[cosine, -sine], [sine, cosine]]
    return matrix


class Distractor:
    """Those of one episode."""

    def __init__(self, settings: DistractorSettings, seed: Sequence[int]) -> None:
        self._settings, self._seed = settings, seed

    def _random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([stream, *self._seed])

    def _waves(self, stream: int, shape: tuple[int, ...], time: int) -> np.ndarray:
        random = self._random(stream)
        phases = random.uniform(0, 2 * np.pi, shape)
        return np.sin(phases + time * random.uniform(*_FREQUENCIES, shape))

    def _noise(self, places: np.ndarray, time: int) -> np.ndarray:
        """Cells of random colour that slide past, each fading from one colour to another."""
        cells = (127.5 * (1 + self._waves(0, (_NOISE_CELLS, _NOISE_CELLS, 3), time))).astype("u1")
        slides = time * self._random(1).uniform(-_TOP_SPEED, _TOP_SPEED, (2, 1))
        rows, columns = np.floor((places + slides) * _NOISE_CELLS).astype(int) % _NOISE_CELLS
        return cells[rows][:, columns]

    def _shapes(self, places: np.ndarray, time: int) -> np.ndarray:
        """Discs and squares that bounce off the picture's edges."""
        random = self._random(2)
        colors = random.integers(256, size=(_SHAPES + 1, 3), dtype=np.uint8)
        speeds = random.uniform(-_TOP_SPEED, _TOP_SPEED, (_SHAPES, 2))
        centres = np.abs((random.uniform(0, 2, (_SHAPES, 2)) + time * speeds) % 2 - 1)
        top = np.zeros((len(places), len(places)), int)
        for index, radius in enumerate(random.uniform(0.05, 0.16, _SHAPES)):
            down, across = np.abs(places - centres[index][:, None])
            top[(np.hypot if index % 2 else np.maximum)(down[:, None], across) < radius] = index + 1
        return colors[top]

    def with_background(self, picture: np.ndarray, time: int) -> np.ndarray:
        """Without a sky, MuJoCo leaves pure black wherever it draws nothing."""
        if self._settings.background == "none":
            return picture.copy()
        draw = self._noise if self._settings.background == "noise" else self._shapes
        background = draw((np.arange(len(picture)) + 0.5) / len(picture), time)
        return np.where(picture.any(axis=-1, keepdims=True), picture, background)

    def _swing(self, data: Any, camera: int, time: int) -> None:
        """Orbit the point on the line of sight that is as far off as the centre of mass."""
        yaw, pitch, zoom = self._settings.camera * self._waves(3, (3,), time)
        place, axes = data.cam_xpos[camera], data.cam_xmat[camera].reshape(3, 3)
        distance = np.linalg.norm(data.subtree_com[0] - place)
        # It only rises, or it could pass through the floor.
        turned = _rotation(0, 1, yaw * np.pi / 2) @ axes @ _rotation(1, 2, -abs(pitch) * np.pi / 4)
        place += distance * (2**zoom * turned[:, 2] - axes[:, 2])
        axes[:] = turned

    @contextmanager
    def disturbing(self, model: Any, data: Any, camera: int, time: int) -> Iterator[None]:
        """Change the colours and the camera for one picture, so that the task never sees it."""
        arrays = model.mat_rgba[:, :3], model.geom_rgba[:, :3], data.cam_xpos, data.cam_xmat
        before = [array.copy() for array in arrays]
        try:
            if strength := self._settings.colors:
                # A geom's own colour, once changed, would overrule its material.
                own = (model.geom_matid < 0)[:, None]
                for stream, array, share in (4, arrays[0], 1), (5, arrays[1], own):
                    drift = share * strength * self._waves(stream, array.shape, time)
                    # Black is kept for the background.
                    array[:] = np.where(share, np.clip(array + drift, 0.05, 1), array)
            if self._settings.camera:
                self._swing(data, camera, time)
            yield
        finally:
            for array, values in zip(arrays, before, strict=True):
                array[:] = values
